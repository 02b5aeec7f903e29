package admin

import (
	"cmp"
	"net/http"

	"layover/gateway/admin/api"
)

var deviceOrders = orders[api.Device]{
	"name":      func(a, b api.Device) int { return cmp.Compare(a.ClientID, b.ClientID) },
	"published": func(a, b api.Device) int { return cmp.Compare(b.Published, a.Published) },
	"age":       func(a, b api.Device) int { return a.Since.Compare(b.Since) },
}

func (s *Server) devices(_ *http.Request, q *query) (api.Devices, error) {
	list := listingOf(q, deviceOrders, "name")
	if err := q.check(); err != nil {
		return api.Devices{}, err
	}
	var found []api.Device
	for _, c := range s.options.Gateway.Clients() {
		if list.search.finds(c.ID, c.User, c.Peer) {
			found = append(found, api.Device{
				ClientID: c.ID, User: c.User, Address: c.Peer, Protocol: c.Protocol, Since: c.Since, Published: c.Published, Subscriptions: c.Subscriptions,
			})
		}
	}
	return api.Devices{Total: len(found), Devices: list.page(found)}, nil
}
