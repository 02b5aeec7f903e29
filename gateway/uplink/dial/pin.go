package dial

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"layover/internal/pin"
	"layover/internal/problem"
)

// webSchemes are those whose query goes to the server, which may have its own use for a parameter named pin.
var webSchemes = []string{"http", "https", "ws", "wss"}

// PinOf reads the pin in a URL's query. It gives nil if there is none.
func PinOf(target *url.URL) (*pin.Pin, error) {
	if slices.Contains(webSchemes, target.Scheme) {
		return nil, nil
	}
	query, err := url.ParseQuery(target.RawQuery)
	switch given := query[pin.Parameter]; {
	case err != nil:
		return nil, errors.New("what follows the ? in the URL cannot be read")
	case len(given) == 0:
		return nil, nil
	case len(given) > 1:
		return nil, errors.New("the URL has more than one pin")
	default:
		pinned, err := pin.Parse(given[0])
		return &pinned, err
	}
}

// PinsFor gives the keys by which a server is known: that in its URL, or else those in the options.
func (o Options) PinsFor(target *url.URL) ([]pin.Pin, error) {
	inURL, err := PinOf(target)
	if inURL != nil {
		return []pin.Pin{*inURL}, err
	}
	return o.Pins, err
}

// OnlyPin reports whether a URL has nothing after its port, or only a pin.
func OnlyPin(target *url.URL) bool {
	query := target.Query()
	query.Del(pin.Parameter)
	return len(target.Path) <= 1 && len(query) == 0
}

// requirePin makes the key the only thing that is checked. VerifyConnection runs for resumed sessions too, on the
// certificate of the handshake that began them.
func requirePin(config *tls.Config, wanted []pin.Pin) {
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		found := pin.Of(state.PeerCertificates[0])
		if slices.Contains(wanted, found) {
			return nil
		}
		return &Fault{Code: problem.UpstreamPin, Err: describeMismatch(wanted, found.String())}
	}
}

// describeMismatch says whether a pin was mistyped or the server has a different key. A near match must be a typing mistake,
// because nobody can make a key whose pin is close to a given one.
func describeMismatch(pins []pin.Pin, found string) error {
	const mostTypos = 4
	for _, wanted := range pins {
		var differences []int
		for i, c := range []byte(wanted.String()) {
			if c != found[i] {
				differences = append(differences, i+1)
			}
		}
		if len(differences) <= mostTypos {
			return fmt.Errorf("the pin is mistyped at character %d", differences[0])
		}
	}
	return errors.New("the server's key is not the one that the pin names: it is another server, or its key has been replaced")
}
