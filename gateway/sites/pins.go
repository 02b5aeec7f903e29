package sites

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"layover/gateway/admin/api"
	"layover/internal/problem"
)

const namesShown = 3

// PinProblems reports the sites whose URLs pin a key that none of the listeners has. It never waits for the disk.
func (d *Directory) PinProblems(listeners []api.Listener) []problem.Problem {
	names := d.Register.PinnedToOther(func(pin string) bool {
		return slices.ContainsFunc(listeners, func(l api.Listener) bool { return l.Pin == pin })
	})
	if len(names) == 0 {
		return nil
	}
	// A site that is connected despite its invitation's pin must have been given the new pin, or a ca_file, by hand.
	sessions, _ := d.Gateway.Sessions(context.Background()) // a running gateway answers from memory
	for _, session := range sessions {
		if session.Connected {
			names = slices.DeleteFunc(names, func(name string) bool { return name == session.User })
		}
	}
	if len(names) == 0 {
		return nil
	}
	list := strings.Join(names[:min(len(names), namesShown)], ", ")
	if len(names) > namesShown {
		list += fmt.Sprintf(" and %d more", len(names)-namesShown)
	}
	return []problem.Problem{problem.New(problem.PinnedKeyGone, "No listener has the key that the invitation of %s pins.", list)}
}
