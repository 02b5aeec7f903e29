package kafka_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"layover/internal/pin"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

// offerOnly makes the brokers refuse every other mechanism. kfake itself has all three.
func (c *cluster) offerOnly(mechanism string) {
	c.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		response.ErrorCode, response.SupportedMechanisms = kerr.UnsupportedSaslMechanism.Code, []string{mechanism}
		return response, nil, request.(*kmsg.SASLHandshakeRequest).Mechanism != mechanism
	})
}

// refuseAllBut answers a wrong PLAIN password as Kafka does. kfake itself hangs up.
func (c *cluster) refuseAllBut(password string) {
	c.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Invalid username or password")
		return response, nil, !strings.HasSuffix(string(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes), "\x00"+password)
	})
}

func TestTheBrokersMechanismIsFoundOverTLS(t *testing.T) {
	t.Parallel()
	ca := mqtttest.NewCA(t)
	for _, mechanism := range []string{"SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, serverTLS(t, ca), kfake.EnableSASL(), kfake.Superuser(mechanism, "alice", "s3cret"))
			r.offerOnly(mechanism)
			r.options.URLs = r.options.URLs[:1]
			r.options.URLs[0].Scheme, r.options.Dial.CAFile = "kafkas", ca.File
			r.options.Username, r.options.Password = "alice", "s3cret"
			r.fill(10, 10)
			r.start()
			r.drain()
			if stored := r.stored(topic); stored != 10 {
				t.Errorf("%d of 10 were stored", stored)
			}
		})
	}
}

func TestEveryBrokerIsKnownByServerNameOrPin(t *testing.T) {
	t.Parallel()
	ca := mqtttest.NewCA(t)
	cert := ca.Client(t, "kafka.internal").TLS
	for _, pinned := range []bool{false, true} {
		r := newRig(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{cert}}))
		r.options.URLs = r.options.URLs[:1]
		r.options.URLs[0].Scheme = "kafkas"
		if pinned {
			r.options.Dial.Pins = []pin.Pin{pin.Of(cert.Leaf)}
		} else {
			r.options.Dial.CAFile, r.options.Dial.ServerName = ca.File, "kafka.internal"
		}
		r.fill(10, 10)
		r.start()
		r.drain()
		if stored := r.stored(topic); stored != 10 {
			t.Errorf("%d of 10 were stored", stored)
		}
	}
}

func TestAPasswordIsNotShownWithoutTLSUnasked(t *testing.T) {
	t.Parallel()
	r := newRig(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "alice", "s3cret"))
	r.offerOnly("PLAIN")
	r.options.Username, r.options.Password = "alice", "s3cret"
	r.start()
	if message := r.awaitProblem(problem.UpstreamLoginRefused); !strings.Contains(message, "UNSUPPORTED_SASL_MECHANISM") {
		t.Errorf("the problem is %q", message)
	}
}

func TestARefusedLoginWaitsForANewPassword(t *testing.T) {
	t.Parallel()
	r := newRig(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "alice", "s3cret"))
	r.refuseAllBut("s3cret")
	r.options.SASL, r.options.Username, r.options.PasswordFile = "plain", "alice", filepath.Join(t.TempDir(), "password")
	r.fill(3, 9)
	r.start()
	r.awaitProblem(problem.UpstreamCredentials)
	testrig.Must(t, os.WriteFile(r.options.PasswordFile, []byte("mistaken"), 0o600))
	if message := r.awaitProblem(problem.UpstreamLoginRefused); !strings.Contains(message, "Invalid username") || strings.Contains(message, "mistaken") {
		t.Errorf("the problem is %q", message)
	}
	testrig.Must(t, os.WriteFile(r.options.PasswordFile, []byte("s3cret"), 0o600))
	r.drain()
	if stored := r.stored(topic); stored != 9 {
		t.Errorf("%d of 9 were stored", stored)
	}
}

func TestAMissingLoginIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, kfake.EnableSASL())
	r.start()
	if message := r.awaitProblem(problem.UpstreamLoginRefused); !strings.Contains(message, "wants a login") {
		t.Errorf("the problem is %q", message)
	}
}

func TestATokenIsSentAsABearer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var logins atomic.Int32
	r.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.KeepControl()
		switch request := request.(type) {
		case *kmsg.SASLHandshakeRequest:
			return request.ResponseKind(), nil, request.Mechanism == "OAUTHBEARER"
		case *kmsg.SASLAuthenticateRequest:
			logins.Add(1)
			return request.ResponseKind(), nil, strings.Contains(string(request.SASLAuthBytes), "auth=Bearer t0ken\x01")
		}
		return nil, nil, false
	})
	r.options.TokenFile = filepath.Join(t.TempDir(), "token")
	testrig.Must(t, os.WriteFile(r.options.TokenFile, []byte("t0ken\n"), 0o600))
	r.fill(3, 9)
	r.start()
	r.arrivedOnce()
	if logins.Load() == 0 {
		t.Error("there was no login")
	}
}
