package admin

import (
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"layover/gateway/admin/api"
	"layover/gateway/uplink/dial"
)

const (
	tokenName = "admin.token"
	// minTokenLength rejects a token file that a power cut has truncated.
	minTokenLength = 26
)

// loadToken reads the saved token, or makes a new one. It is kept across restarts so that bookmarks and Prometheus go
// on working.
func loadToken(dir string) string {
	if token, err := dial.ReadSecret(filepath.Join(dir, tokenName)); err == nil && len(token) >= minTokenLength {
		return token
	}
	return rand.Text()
}

func saveToken(dir, token string) error {
	path := filepath.Join(dir, tokenName)
	if saved, _ := dial.ReadSecret(path); saved == token {
		return os.Chmod(path, 0o600)
	}
	// Remove any old file, so that the new one gets the mode given below. If the removal fails, so does OpenFile, with an
	// error.
	_ = os.Remove(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(token + "\n")
	return errors.Join(err, file.Sync(), file.Close())
}

// PageURL is the link to the page, with the token.
func (s *Server) PageURL() (string, error) {
	var address *net.TCPAddr
	s.locked(func() { address = s.address })
	switch {
	case s.options.Listen == "":
		return "", refuse(http.StatusConflict, "the page is off, because admin.listen is empty")
	case address == nil:
		return "", refuse(http.StatusConflict, "the page is not being served, because %s cannot be listened on; see 'layover status'", s.options.Listen)
	}
	host := address.IP.String()
	if address.IP.IsUnspecified() {
		var err error
		if host, err = os.Hostname(); err != nil {
			return "", err
		}
	}
	link := url.URL{Scheme: "http", Host: net.JoinHostPort(host, strconv.Itoa(address.Port)), Path: "/"}
	return link.String() + "#token=" + url.QueryEscape(s.token), nil
}

func (s *Server) pageLink(*http.Request, *query) (api.Page, error) {
	link, err := s.PageURL()
	return api.Page{URL: link}, err
}
