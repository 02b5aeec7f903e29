package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
)

// The values of the key sasl.
const (
	scram512  = "scram-sha-512"
	scram256  = "scram-sha-256"
	plainText = "plain"
)

func (o *Options) hasLogin() bool { return o.Username != "" || o.TokenFile != "" }

// readSecret gives the token or the password, as the files have it now.
func (o *Options) readSecret() (string, error) {
	if o.TokenFile == "" {
		return dial.ReadPassword(o.Password, o.PasswordFile)
	}
	token, err := dial.ReadSecret(o.TokenFile)
	if err != nil {
		return "", fmt.Errorf("token_file: %w", err)
	}
	return token, nil
}

// mechanisms are in order of preference; the first that the broker has is used.
func (o *Options) mechanisms(secure bool) []sasl.Mechanism {
	asScram := func(context.Context) (scram.Auth, error) {
		password, err := o.readSecret()
		return scram.Auth{User: o.Username, Pass: password}, err
	}
	asPlain := func(context.Context) (plain.Auth, error) {
		password, err := o.readSecret()
		return plain.Auth{User: o.Username, Pass: password}, err
	}
	asBearer := func(context.Context) (oauth.Auth, error) {
		token, err := o.readSecret()
		return oauth.Auth{Token: token}, err
	}
	switch {
	case !o.hasLogin():
		return nil
	case o.TokenFile != "":
		return []sasl.Mechanism{oauth.Oauth(asBearer)}
	case o.SASL == scram512:
		return []sasl.Mechanism{scram.Sha512(asScram)}
	case o.SASL == scram256:
		return []sasl.Mechanism{scram.Sha256(asScram)}
	case o.SASL == plainText:
		return []sasl.Mechanism{plain.Plain(asPlain)}
	case secure:
		return []sasl.Mechanism{scram.Sha512(asScram), scram.Sha256(asScram), plain.Plain(asPlain)}
	}
	// PLAIN shows the password, so without TLS it is used only if the user asks for it.
	return []sasl.Mechanism{scram.Sha512(asScram), scram.Sha256(asScram)}
}

// missingLogin gives a fault if a ping failed because the broker requires a login, and otherwise nil. Such a broker just
// hangs up, which looks like a bad link. To tell the two apart, missingLogin asks for a SASL mechanism that does not exist,
// and the broker answers with the mechanisms that it has.
func (p *producer) missingLogin(ctx context.Context, pingErr error) error {
	if p.options.hasLogin() || !errors.As(pingErr, new(*kgo.ErrFirstReadEOF)) {
		return nil
	}
	request := kmsg.NewPtrSASLHandshakeRequest()
	request.Mechanism = "NONE"
	response, err := request.RequestWith(ctx, p.kafka.SeedBrokers()[0])
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if !errors.Is(err, kerr.UnsupportedSaslMechanism) {
		return nil
	}
	offered := uplink.Excerpt(strings.Join(response.SupportedMechanisms, ", "))
	return &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: fmt.Errorf("the broker wants a login (%s), and none is configured", offered)}
}
