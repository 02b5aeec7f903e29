package certs

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"maps"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

const host = "broker.site.example"

// plan describes a root, an intermediate and a leaf, which are all in order until a quirk or a fault changes them.
type plan struct {
	root, middle, leaf x509.Certificate
	// issuer is the intermediate as the leaf describes it.
	issuer                              func(*x509.Certificate)
	leafKey                             crypto.Signer
	negativeSerial, forged, withoutRoot bool
	// presented has the peer send the intermediate, which is otherwise in the CA file.
	presented bool
}

func newPlan() *plan {
	cert := func(serial int64, name string, isCA bool) x509.Certificate {
		return x509.Certificate{
			SerialNumber: big.NewInt(serial), Subject: pkix.Name{Organization: []string{"Harbour"}, CommonName: name},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), BasicConstraintsValid: isCA, IsCA: isCA, MaxPathLen: -1,
		}
	}
	p := &plan{root: cert(1, "Root", true), middle: cert(2, "Signer", true), leaf: cert(0x7a7b7c7d, host, false), issuer: func(*x509.Certificate) {}, leafKey: newKey()}
	p.leaf.DNSNames = []string{host}
	return p
}

func newKey() *ecdsa.PrivateKey {
	return testrig.Value(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
}

type issued struct {
	root, middle, leaf *x509.Certificate
	rootKey, middleKey *ecdsa.PrivateKey
	chain              []*x509.Certificate // as the peer sends it
	caFile             string
}

func (p *plan) issue(t *testing.T) issued {
	sign := func(template, parent *x509.Certificate, key, parentKey crypto.Signer) *x509.Certificate {
		return testrig.Value(x509.ParseCertificate(testrig.Value(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey))))
	}
	i := issued{rootKey: newKey(), middleKey: newKey()}
	i.root = sign(&p.root, &p.root, i.rootKey, i.rootKey)
	i.middle = sign(&p.middle, i.root, i.middleKey, i.rootKey)
	parent, parentKey := *i.middle, i.middleKey
	p.issuer(&parent)
	if p.forged {
		parentKey, parent.PublicKey = newKey(), nil
	}
	i.leaf = sign(&p.leaf, &parent, p.leafKey, parentKey)
	if p.negativeSerial { // which crypto/x509 will not write
		var outer struct {
			Signed, Algorithm asn1.RawValue
			Signature         asn1.BitString
		}
		testrig.Value(asn1.Unmarshal(i.leaf.Raw, &outer))
		outer.Signed.FullBytes = bytes.Replace(outer.Signed.FullBytes, []byte("\x7a\x7b\x7c\x7d"), []byte("\x8a\x7b\x7c\x7d"), 1)
		digest := sha256.Sum256(outer.Signed.FullBytes)
		signature := testrig.Value(ecdsa.SignASN1(rand.Reader, parentKey, digest[:]))
		outer.Signature = asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}
		i.leaf = testrig.Value(x509.ParseCertificate(testrig.Value(asn1.Marshal(outer))))
	}
	trusted := [][]byte{i.root.Raw}
	if p.withoutRoot {
		trusted[0] = sign(&p.root, &p.root, p.leafKey, p.leafKey).Raw // another of the same name
	}
	i.chain = []*x509.Certificate{i.leaf, i.middle}
	if !p.presented {
		i.chain, trusted = i.chain[:1], append(trusted, i.middle.Raw)
	}
	i.caFile = writePEM(t, "CERTIFICATE", trusted...)
	return i
}

func writePEM(t *testing.T, kind string, blocks ...[]byte) string {
	var text []byte
	for _, der := range blocks {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...)
	}
	file := filepath.Join(t.TempDir(), "file.pem")
	testrig.Must(t, os.WriteFile(file, text, 0o600))
	return file
}

func openssl(t *testing.T, args ...string) (output string, ok bool) {
	text, err := exec.Command(mqtttest.Require(t, "openssl"), args...).CombinedOutput()
	return string(text), err == nil
}

// judge has us and OpenSSL verify the leaf, as a server's or a client's.
func (i issued) judge(t *testing.T, asServer bool) (ours error, theirs bool) {
	authorities := testrig.Value(ReadAuthorities(i.caFile))
	args := []string{"verify", "-auth_level", "2", "-trusted", i.caFile, "-untrusted", writePEM(t, "CERTIFICATE", i.middle.Raw), "-purpose"}
	if asServer {
		ours, args = authorities.VerifyServer(i.chain, host, time.Now()), append(args, "sslserver", "-verify_hostname", host)
	} else {
		_, ours = authorities.VerifyClient(i.chain, time.Now(), false)
		args = append(args, "sslclient")
	}
	_, theirs = openssl(t, append(args, writePEM(t, "CERTIFICATE", i.leaf.Raw))...)
	return ours, theirs
}

func extend(cert *x509.Certificate, id asn1.ObjectIdentifier, critical bool, value string) {
	cert.ExtraExtensions = append(cert.ExtraExtensions, pkix.Extension{Id: id, Critical: critical, Value: []byte(value)})
}

// quirks are what OpenSSL accepts and Go, or layover's use of it, would not.
var quirks = map[string]struct {
	asServer bool
	apply    func(*plan)
}{
	"only a common name":     {true, func(p *plan) { p.leaf.DNSNames = nil }},
	"a wildcard common name": {true, func(p *plan) { p.leaf.DNSNames, p.leaf.Subject.CommonName = nil, "*.site.example" }},
	"no name":                {false, func(p *plan) { p.leaf.DNSNames, p.leaf.Subject.CommonName = nil, "" }},
	"a negative serial":      {false, func(p *plan) { p.negativeSerial = true }},
	"a root with no basic constraints": {false, func(p *plan) {
		p.root.BasicConstraintsValid, p.root.IsCA, p.root.KeyUsage, p.presented = false, false, x509.KeyUsageCertSign, true
	}},
	"the issuer spelt otherwise": {true, func(p *plan) {
		p.issuer = func(c *x509.Certificate) { // in a UTF8String, for a PrintableString
			c.RawSubject = bytes.Replace(c.RawSubject, []byte("\x13\x06Signer"), []byte("\x0c\x06SIGNER"), 1)
		}
	}},
}

var faults = map[string]func(*plan){
	"a forged signature":         func(p *plan) { p.forged = true },
	"an expired leaf":            func(p *plan) { p.leaf.NotAfter = time.Now().Add(-time.Minute) },
	"an expired root":            func(p *plan) { p.root.NotAfter = time.Now().Add(-time.Minute) },
	"no root":                    func(p *plan) { p.withoutRoot = true },
	"a signer that is no CA":     func(p *plan) { p.middle.IsCA = false },
	"a root that is no CA":       func(p *plan) { p.root.BasicConstraintsValid, p.root.IsCA, p.root.KeyUsage = false, false, 0 },
	"a signer that may not sign": func(p *plan) { p.middle.KeyUsage = x509.KeyUsageDigitalSignature },
	"a signer with only a key usage": func(p *plan) {
		p.middle.BasicConstraintsValid, p.middle.IsCA, p.middle.KeyUsage = false, false, x509.KeyUsageCertSign
	},
	"too long a path": func(p *plan) {
		p.root.BasicConstraintsValid, p.root.IsCA, p.root.MaxPathLen, p.root.MaxPathLenZero = true, true, 0, true
	},
	"a short key":             func(p *plan) { p.leafKey = testrig.Value(rsa.GenerateKey(rand.Reader, 1024)) },
	"SHA-1":                   func(p *plan) { p.middle.SignatureAlgorithm = x509.ECDSAWithSHA1 },
	"a leaf for any purpose":  func(p *plan) { p.leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageAny} },
	"a root for mail":         func(p *plan) { p.root.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageEmailProtection} },
	"a leaf's key for lists":  func(p *plan) { p.leaf.KeyUsage = x509.KeyUsageCRLSign },
	"a Netscape mail leaf":    func(p *plan) { extend(&p.leaf, oidNetscapeType, false, "\x03\x02\x05\x20") },
	"an unknown extension":    func(p *plan) { extend(&p.leaf, asn1.ObjectIdentifier{1, 2, 3, 4}, true, "\x05\x00") },
	"another key's id":        func(p *plan) { extend(&p.leaf, oidAuthorityKeyID, false, "\x30\x03\x80\x01\x09") },
	"another signer's serial": func(p *plan) { extend(&p.leaf, oidAuthorityKeyID, false, "\x30\x03\x82\x01\x09") },
	"a constraint on subjects": func(p *plan) { // it permits only O=x
		extend(&p.middle, oidNameConstraints, false, "\x30\x14\xa0\x12\x30\x10\xa4\x0e\x30\x0c\x31\x0a\x30\x08\x06\x03\x55\x04\x0a\x13\x01x")
	},
}

func TestQuirksPassAndFaultsDoNot(t *testing.T) {
	for name, quirk := range quirks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, fault := range append(slices.Sorted(maps.Keys(faults)), "") {
				if strings.HasPrefix(name, "a root") && fault == "too long a path" {
					continue // a limit needs basic constraints
				}
				p := newPlan()
				quirk.apply(p)
				if fault != "" {
					faults[fault](p)
				}
				ours, theirs := p.issue(t).judge(t, quirk.asServer)
				if want := fault == ""; (ours == nil) != want || theirs != want {
					t.Errorf("with %q: we say %v, and OpenSSL %t", fault, ours, theirs)
				}
			}
		})
	}
}

func TestWhichCommonNamesStandForTheHost(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change func(*plan)
		want   bool
	}{
		"in capitals":            {func(p *plan) { p.leaf.Subject.CommonName = strings.ToUpper(host) }, true},
		"beside an address":      {func(p *plan) { p.leaf.IPAddresses = []net.IP{{192, 0, 2, 1}} }, true},
		"within the constraints": {func(p *plan) { p.root.PermittedDNSDomains = []string{"site.example"} }, true},
		"outside them":           {func(p *plan) { p.root.PermittedDNSDomains = []string{"other.example"} }, false},
		"excluded":               {func(p *plan) { p.middle.ExcludedDNSDomains = []string{host} }, false},
		"beside a DNS name":      {func(p *plan) { p.leaf.DNSNames = []string{"other.example"} }, false},
		"another host":           {func(p *plan) { p.leaf.Subject.CommonName = "other.site.example" }, false},
		"too wide a wildcard":    {func(p *plan) { p.leaf.Subject.CommonName = "*.example" }, false},
		"with a NUL":             {func(p *plan) { p.leaf.Subject.CommonName = host + "\x00.other.example" }, false},
		"with a Kelvin sign":     {func(p *plan) { p.leaf.Subject.CommonName = strings.Replace(host, "k", "\u212a", 1) }, false},
		"the signer's subject":   {func(p *plan) { p.middle.Subject = p.leaf.Subject }, false},
	} {
		p := newPlan()
		p.leaf.DNSNames = nil
		test.change(p)
		ours, theirs := p.issue(t).judge(t, true)
		if (ours == nil) != test.want || theirs != test.want {
			t.Errorf("%s: we say %v, and OpenSSL %t", name, ours, theirs)
		}
	}
}

func TestAnAddressAsText(t *testing.T) {
	for want, leaves := range map[bool][]x509.Certificate{
		true:  {{Subject: pkix.Name{CommonName: "192.0.2.1"}}, {DNSNames: []string{"192.0.2.1"}}},
		false: {{Subject: pkix.Name{CommonName: "*.0.2.1"}}, {Subject: pkix.Name{CommonName: "192.0.2.1"}, IPAddresses: []net.IP{{192, 0, 2, 2}}}},
	} {
		for _, leaf := range leaves {
			p := newPlan()
			p.leaf.Subject, p.leaf.DNSNames, p.leaf.IPAddresses = leaf.Subject, leaf.DNSNames, leaf.IPAddresses
			i := p.issue(t)
			err := testrig.Value(ReadAuthorities(i.caFile)).VerifyServer([]*x509.Certificate{i.leaf}, "192.0.2.1", time.Now())
			if (err == nil) != want {
				t.Errorf("%v %v: got %v", leaf.Subject, leaf.DNSNames, err)
			}
		}
	}
}

func TestAnIntermediateAloneStillServesForOrdinaryCertificates(t *testing.T) {
	p := newPlan()
	p.withoutRoot = true
	i := p.issue(t)
	testrig.Must(t, testrig.Value(ReadAuthorities(i.caFile)).VerifyServer([]*x509.Certificate{i.leaf}, host, time.Now()))
}

func TestAStrictCheckRefusesEveryFaultOfAnOrdinaryCertificate(t *testing.T) {
	t.Parallel()
	for _, fault := range append(slices.Sorted(maps.Keys(faults)), "") {
		p := newPlan()
		if fault != "" {
			faults[fault](p)
		}
		i := p.issue(t)
		_, ours := testrig.Value(ReadAuthorities(i.caFile)).VerifyClient(i.chain, time.Now(), true)
		_, theirs := i.judge(t, false)
		if want := fault == ""; (ours == nil) != want || theirs != want {
			t.Errorf("with %q: we say %v, and OpenSSL %t", fault, ours, theirs)
		}
	}
}

func TestTheFirstCommonNameCounts(t *testing.T) {
	p, commonName := newPlan(), asn1.ObjectIdentifier{2, 5, 4, 3}
	p.leaf.Subject = pkix.Name{ExtraNames: []pkix.AttributeTypeAndValue{{Type: commonName, Value: "guest"}, {Type: commonName, Value: "admin"}}}
	if got := Name(p.issue(t).leaf); got != "guest" {
		t.Errorf("got %q", got)
	}
}

func TestSubjectIsOpenSSLs(t *testing.T) {
	t.Parallel()
	p := newPlan()
	p.leaf.Subject = pkix.Name{ExtraNames: []pkix.AttributeTypeAndValue{
		{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: "#pump+7 "},
		{Type: asn1.ObjectIdentifier{2, 5, 4, 10}, Value: `Øy, "Havn" <a=b>;\`},
		{Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, Value: "pump@site.example"},
		{Type: asn1.ObjectIdentifier{1, 2, 3, 4}, Value: "other"},
	}, OrganizationalUnit: []string{"a", "b"}, Country: []string{"NO"}}
	leaf := p.issue(t).leaf
	want, _ := openssl(t, "x509", "-noout", "-subject", "-nameopt", "RFC2253", "-in", writePEM(t, "CERTIFICATE", leaf.Raw))
	if got := "subject=" + Subject(leaf) + "\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestComplete(t *testing.T) {
	i, other := newPlan().issue(t), newPlan().issue(t) // with the same names, and other keys
	authorities := testrig.Value(ReadAuthorities(writePEM(t, "CERTIFICATE", other.middle.Raw, i.root.Raw, other.root.Raw, i.middle.Raw)))
	want := [][]byte{i.leaf.Raw, i.middle.Raw}
	for _, own := range []tls.Certificate{{Certificate: [][]byte{i.leaf.Raw}}, {Certificate: want}} {
		authorities.Complete(&own)
		if !slices.EqualFunc(own.Certificate, want, bytes.Equal) {
			t.Errorf("got %d certificates, or the wrong ones", len(own.Certificate))
		}
	}
}

func TestFilesAsOpenSSLReadsThem(t *testing.T) {
	t.Parallel()
	i, dir := newPlan().issue(t), t.TempDir()
	root := writePEM(t, "CERTIFICATE", i.root.Raw)
	count := func(path string) string {
		authorities, err := ReadAuthorities(path)
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(len(authorities.Certificates()), " read")
	}
	want := func(path, text string) {
		t.Helper()
		if got := count(path); !strings.Contains(got, text) {
			t.Errorf("got %q, want %q", got, text)
		}
	}
	file := filepath.Join(dir, "root.pem")
	openssl(t, "x509", "-in", root, "-out", file, "-trustout", "-addreject", "clientAuth")
	want(file, "holds no certificate")
	openssl(t, "x509", "-in", root, "-out", file, "-trustout", "-setalias", "ours", "-text")
	want(file, "1 read")

	want(dir, "openssl rehash")
	openssl(t, "rehash", dir)
	testrig.Must(t, os.Rename(writePEM(t, "CERTIFICATE", i.middle.Raw), filepath.Join(dir, "not-hashed.pem")))
	testrig.Must(t, os.Symlink("removed.pem", filepath.Join(dir, "01234567.0")))
	want(dir, "1 read")
}

func TestRevocationAgreesWithOpenSSL(t *testing.T) {
	t.Parallel()
	i, namesake := newPlan().issue(t), newPlan().issue(t)
	list := func(issuer *x509.Certificate, key crypto.Signer, due time.Duration, serial *big.Int) []byte {
		signer := *issuer
		signer.KeyUsage = x509.KeyUsageCRLSign
		start := time.Now().Add(due - 4*time.Hour)
		return testrig.Value(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
			Number: big.NewInt(1), ThisUpdate: start, NextUpdate: start.Add(4 * time.Hour),
			RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: serial, RevocationTime: start}},
		}, &signer, key))
	}
	unused := big.NewInt(99)
	good := list(i.middle, i.middleKey, 2*time.Hour, unused)
	for _, test := range []struct {
		lists            [][]byte
		refusal, warning string
	}{
		{[][]byte{good}, "<nil>", ""},
		{[][]byte{good, list(i.root, i.rootKey, 2*time.Hour, i.root.SerialNumber)}, "<nil>", ""},
		{[][]byte{list(i.middle, i.middleKey, -time.Hour, unused), good}, "<nil>", ""},
		{[][]byte{list(i.middle, i.middleKey, time.Minute, unused)}, "<nil>", "expires"},
		{[][]byte{list(i.middle, i.middleKey, 2*time.Hour, i.leaf.SerialNumber)}, "revoked", ""},
		{[][]byte{list(i.middle, i.middleKey, -time.Minute, unused)}, "expired", "expired"},
		{[][]byte{list(i.middle, i.middleKey, 5*time.Hour, unused)}, "not valid until", ""},
		{[][]byte{list(i.root, i.rootKey, 2*time.Hour, unused)}, "no list", ""},
		{[][]byte{list(namesake.middle, namesake.middleKey, 2*time.Hour, unused)}, "no list", ""},
	} {
		file := writePEM(t, "X509 CRL", test.lists...)
		lists := testrig.Value(ParseRevocations(file, testrig.Value(ReadPEM(file))))
		ours := lists.Check(Path{i.leaf, i.middle, i.root}, time.Now())
		_, theirs := openssl(t, "verify", "-trusted", i.caFile, "-crl_check", "-CRLfile", file, writePEM(t, "CERTIFICATE", i.leaf.Raw))
		warning, _, _ := strings.Cut(lists.Warning(time.Now()), " ")
		if !strings.Contains(fmt.Sprint(ours), test.refusal) || theirs != (ours == nil) || warning != test.warning {
			t.Errorf("want %q and %q: we say %v and %q, and OpenSSL %t", test.refusal, test.warning, ours, warning, theirs)
		}
	}

	file := writePEM(t, "X509 CRL", good, list(i.root, i.rootKey, time.Hour, i.middle.SerialNumber))
	if testrig.Value(ParseRevocations(file, testrig.Value(ReadPEM(file)))).Check(Path{i.leaf, i.middle, i.root}, time.Now()) == nil {
		t.Error("a revoked intermediate passed")
	}
}

func FuzzNamesAndLists(f *testing.F) {
	f.Add(testrig.Value(asn1.Marshal(pkix.Name{CommonName: " A  b", Organization: []string{"x", "Y"}}.ToRDNSequence())))
	f.Fuzz(func(t *testing.T, der []byte) {
		once := canonicalName(der)
		if !bytes.Equal(canonicalName(once), once) {
			t.Errorf("%x is not canonical", once)
		}
		Subject(&x509.Certificate{RawSubject: der})
		_, _ = ParseRevocations("", pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}))
	})
}
