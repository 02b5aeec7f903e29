package listen

import (
	"cmp"
	"crypto/rsa"
	"crypto/tls"
	"slices"
	"strings"
)

// legacySuites are those that OpenSSL offers by default and Go does not. RSA key exchange has no forward secrecy, and Go's CBC
// with SHA-256 has no defence against timing. RC4 and 3DES stay out.
var legacySuites = []uint16{
	tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
	tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA, tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
	tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256,
}

// cipherSuites is nil for Go's defaults. Either way Go takes the best suite that a client offers.
func (o Options) cipherSuites() []uint16 {
	if !o.LegacyCiphers {
		return nil
	}
	suites := slices.Clone(legacySuites)
	for _, suite := range tls.CipherSuites() {
		suites = append(suites, suite.ID)
	}
	return suites
}

func (o Options) minTLSVersion() uint16 { return cmp.Or(o.MinTLSVersion, tls.VersionTLS12) }

// adviseOn returns advice for the log, in case no TLS version or cipher suite is agreed with a client. It names the settings
// that would let the client in, and is empty if none would.
func (o Options) adviseOn(hello *tls.ClientHelloInfo, own *tls.Certificate) string {
	var needs []string
	newest := uint16(0)
	for _, version := range hello.SupportedVersions {
		if version <= tls.VersionTLS13 { // higher values are not real versions (GREASE)
			newest = max(newest, version)
		}
	}
	if newest == tls.VersionTLS13 || newest == 0 {
		return ""
	}
	if newest < o.minTLSVersion() {
		needs = append(needs, `min_tls_version = "`+strings.TrimPrefix(tls.VersionName(newest), "TLS ")+`"`)
	}
	offers := func(suites []uint16, kind string) bool {
		return slices.ContainsFunc(hello.CipherSuites, func(id uint16) bool {
			return slices.Contains(suites, id) && strings.Contains(tls.CipherSuiteName(id), kind)
		})
	}
	all := Options{LegacyCiphers: true}.cipherSuites()
	modern := all[len(legacySuites):]
	if len(hello.SupportedCurves) == 0 {
		modern = nil // they all need a curve
	}
	_, hasRSA := own.PrivateKey.(*rsa.PrivateKey)
	kind := "_ECDSA_"
	if hasRSA || !offers(all, kind) {
		kind = "_RSA_"
	}
	if !o.LegacyCiphers && !offers(modern, kind) && offers(legacySuites, kind) {
		needs = append(needs, "legacy_ciphers = true")
	}
	if !hasRSA && kind == "_RSA_" && offers(all, kind) {
		needs = append(needs, "a cert_file with an RSA key")
	}
	if len(needs) == 0 {
		return ""
	}
	return "; for this client the listener needs " + strings.Join(needs, " and ")
}
