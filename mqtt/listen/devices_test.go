package listen

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

// rsaCertificate gives a listener a self-signed RSA certificate of about 2,500 bytes.
func rsaCertificate(t *testing.T) func(*Options, *mqtttest.CA) {
	file := filepath.Join(t.TempDir(), "server.pem")
	names := "subjectAltName=DNS:localhost" + strings.Repeat(",DNS:a-rather-long-name.example", 60)
	testrig.Must(t, exec.Command(mqtttest.Require(t, "openssl"),
		"req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-addext", names, "-keyout", file+".key", "-out", file).Run())
	return func(o *Options, _ *mqtttest.CA) { o.CertFile, o.KeyFile = file, file+".key" }
}

var receivedRecord = regexp.MustCompile(`<<< .*RecordHeader.*\n +\w\w \w\w \w\w (\w\w) (\w\w)`)

func TestAClientThatAsksForShortRecordsGetsNoLongerOnes(t *testing.T) {
	t.Parallel()
	certificate := rsaCertificate(t)
	for _, test := range []struct {
		limit, overhead int
		certified       bool
		args            string
	}{
		{512, 24, false, "-tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256"},
		{1024, 52, true, "-tls1_2 -cipher AES256-SHA"},
		{2048, 17, false, "-tls1_3 -ciphersuites TLS_AES_128_GCM_SHA256"},
		{512, 17, true, "-tls1_3 -ciphersuites TLS_AES_256_GCM_SHA384"},
		{1024, 17, false, "-tls1_3 -ciphersuites TLS_CHACHA20_POLY1305_SHA256 -groups X448:P-256"}, // which takes a second hello
	} {
		r := newRig(t, "mqtts", certificate, func(o *Options, ca *mqtttest.CA) {
			o.LegacyCiphers = true
			if test.certified {
				o.ClientCAFile = ca.File
			}
		})
		own, trace := r.ca.Client(t, strings.Repeat("long name ", 60)), filepath.Join(t.TempDir(), "trace")
		device := exec.Command("openssl", append(strings.Fields("s_client -quiet -msg "+test.args), "-msgfile", trace,
			"-connect", r.Addr().String(), "-maxfraglen", strconv.Itoa(test.limit), "-cert", own.CertFile, "-key", own.KeyFile)...)
		message := strings.Repeat("0123456789", 2000)
		var serving sync.WaitGroup
		serving.Go(func() {
			server, err := r.Accept()
			if err == nil {
				_, _ = io.WriteString(server, message) // the device tells
				server.Close()
			}
		})
		got, err := device.Output()
		r.Close()
		serving.Wait()

		longest := 0
		for _, size := range receivedRecord.FindAllStringSubmatch(string(contents(t, trace)), -1) {
			longest = max(longest, int(testrig.Value(strconv.ParseInt(size[1]+size[2], 16, 0))))
		}
		if string(got) != message || longest < test.limit || longest > test.limit+test.overhead {
			t.Errorf("%+v: got %d bytes in records of up to %d, and %v", test, len(got), longest, err)
		}
	}
}

// clientHello gives the records of a hello with these extensions, cut every so many bytes.
func clientHello(extensions string, every int) (records []byte) {
	body := append(make([]byte, 34), "\x00\x00\x02\x00\x35\x01\x00"...)
	body = append(binary.BigEndian.AppendUint16(body, uint16(len(extensions))), extensions...)
	for rest := append([]byte{1, 0, 0, byte(len(body))}, body...); len(rest) > 0; rest = rest[min(every, len(rest)):] {
		piece := rest[:min(every, len(rest))]
		records = append(append(records, recordHandshake, 3, 3, 0, byte(len(piece))), piece...)
	}
	return records
}

var requestedLimits = map[string]int{
	"":                                     0,
	"\x00\x17\x00\x00\x00\x01\x00\x01\x02": 1024,
	"\x00\x01\x00\x01\x09":                 0,
	"\x00\x1c\x00\x02\x02\x01":             512,
	"\x00\x1c\x00\x02\x40\x01":             0, // as browsers send
	"\x00\x1c\x00\x02\x00\x01":             0,
	"\x00\x01\x00\x01\x01\x00\x1c\x00\x02\x08\x00": 512,
}

func TestRequestedLimit(t *testing.T) {
	for extensions, want := range requestedLimits {
		for _, every := range []int{1, 200} {
			if got := requestedLimit(clientHello(extensions, every)); got != want {
				t.Errorf("%x: got %d, want %d", extensions, got, want)
			}
		}
	}
}

func TestLittleIsKeptOfAHelloThatIsDrawnOut(t *testing.T) {
	device, server := net.Pipe()
	go func() {
		_, _ = device.Write(make([]byte, 1<<20)) // the reader tells
		device.Close()
	}()
	splitter := &recordSplitter{Conn: server}
	if read := testrig.Value(io.Copy(io.Discard, splitter)); read != 1<<20 || len(splitter.hello) > 2*maxHelloBytes {
		t.Errorf("%d bytes were kept of %d", len(splitter.hello), read)
	}
}

func FuzzRequestedLimit(f *testing.F) {
	for extensions := range requestedLimits {
		f.Add(clientHello(extensions, 200))
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		if limit := requestedLimit(records); limit != 0 && (limit < 63 || limit >= maxRecordSize) {
			t.Errorf("got %d", limit)
		}
	})
}

func TestOldCiphersAreOffUntilTheKeysInTheLogAreSet(t *testing.T) {
	t.Parallel()
	withRSA := rsaCertificate(t)
	attempt := func(version, suite uint16, adjust ...func(*Options, *mqtttest.CA)) error {
		tcp, server := newRig(t, "mqtts", adjust...).dial()
		modem := tls.Client(tcp, &tls.Config{InsecureSkipVerify: true, MinVersion: version, MaxVersion: version, CipherSuites: []uint16{suite}})
		var dialing sync.WaitGroup
		defer dialing.Wait()
		dialing.Go(func() { _ = modem.Handshake() }) // the server tells
		_, err := Identify(t.Context(), server)
		return err
	}
	lenient := func(o *Options, _ *mqtttest.CA) { o.LegacyCiphers, o.MinTLSVersion = true, tls.VersionTLS10 }
	wantAdvice := func(err error, want string) {
		t.Helper()
		_, advice, _ := strings.Cut(fmt.Sprint(err), "the listener needs ")
		if err == nil || advice != want {
			t.Errorf("got %v, want the advice %q", err, want)
		}
	}
	for _, test := range []struct {
		version, suite uint16
		advice         string
	}{
		{tls.VersionTLS12, tls.TLS_RSA_WITH_AES_256_CBC_SHA, "legacy_ciphers = true"},
		{tls.VersionTLS12, tls.TLS_RSA_WITH_AES_128_GCM_SHA256, "legacy_ciphers = true"},
		{tls.VersionTLS12, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256, "legacy_ciphers = true"},
		{tls.VersionTLS11, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA, `min_tls_version = "1.1"`},
		{tls.VersionTLS10, tls.TLS_RSA_WITH_AES_128_CBC_SHA, `min_tls_version = "1.0" and legacy_ciphers = true`},
	} {
		wantAdvice(attempt(test.version, test.suite, withRSA), test.advice)
		testrig.Must(t, attempt(test.version, test.suite, withRSA, lenient))
	}
	wantAdvice(attempt(tls.VersionTLS12, tls.TLS_RSA_WITH_AES_256_CBC_SHA), "legacy_ciphers = true and a cert_file with an RSA key")
	wantAdvice(attempt(tls.VersionTLS12, tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA, withRSA, lenient), "")
	wantAdvice(attempt(tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, func(o *Options, _ *mqtttest.CA) { o.MinTLSVersion = tls.VersionTLS13 }),
		`min_tls_version = "1.2"`)
}

func TestUnixSocket(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("its paths do not start with a slash")
	}
	path := filepath.Join(t.TempDir(), "a b")
	options := Options{URL: Endpoint{Scheme: "unix", Path: path}.String()}
	wantRefusal := func(want string) {
		t.Helper()
		_, err := Open(options)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	testrig.Must(t, os.WriteFile(path, nil, 0o600))
	wantRefusal("not a socket")
	testrig.Must(t, os.Remove(path))

	other := testrig.Value(net.ListenUnix("unix", &net.UnixAddr{Name: path}))
	other.SetUnlinkOnClose(false)
	wantRefusal("in use")
	other.Close() // as if killed

	listener := testrig.Value(Open(options))
	client := testrig.Value(net.Dial("unix", path))
	defer client.Close()
	server := testrig.Value(listener.Accept())
	defer server.Close()
	transfer(t, client, server, []byte("hello"))
	if mode := testrig.Value(os.Stat(path)).Mode().Perm(); mode != 0o770 || listener.URL() != options.URL {
		t.Errorf("got mode %o and %s", mode, listener.URL())
	}
	listener.Close()
	_, err := os.Stat(path)
	if !os.IsNotExist(err) {
		t.Errorf("the socket is still there: %v", err)
	}
}
