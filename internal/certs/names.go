package certs

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"net"
	"slices"
	"strings"
	"unicode/utf8"
)

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// attributeSET is one part of a distinguished name. encoding/asn1 goes by the suffix of the type's name.
type attributeSET []attribute

// text is an attribute's value, if that is a string.
func (a attribute) text() (text string, ok bool) {
	_, err := asn1.Unmarshal(a.Value.FullBytes, &text)
	return text, err == nil && utf8.ValidString(text)
}

// canonicalName gives a distinguished name the form in which OpenSSL compares it: one type of string, lower case, and single
// spaces. Factories' tools often write an issuer's name with another type of string than its own certificate has.
func canonicalName(der []byte) []byte {
	var name []attributeSET
	_, err := asn1.Unmarshal(der, &name)
	if err != nil {
		return der
	}
	for _, part := range name {
		for i := range part {
			text, ok := part[i].text()
			if ok && part[i].Value.Tag != asn1.TagNumericString {
				words := strings.FieldsFunc(lowerASCII(text), func(r rune) bool { return r == ' ' || r >= '\t' && r <= '\r' })
				part[i].Value = asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: []byte(strings.Join(words, " "))}
			}
		}
	}
	canonical, err := asn1.Marshal(name)
	if err != nil {
		return der
	}
	return canonical
}

func lowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}

// Name is a certificate's common name, or else its first DNS name. It is empty if there is neither.
func Name(cert *x509.Certificate) string {
	name := CommonName(cert)
	if name == "" && len(cert.DNSNames) > 0 {
		return cert.DNSNames[0]
	}
	return name
}

// CommonName is the first in a certificate's subject, which is the one that Mosquitto takes. pkix.Name has the last.
func CommonName(cert *x509.Certificate) string {
	names := commonNames(cert)
	if len(names) == 0 {
		return ""
	}
	return names[0]
}

func commonNames(cert *x509.Certificate) (names []string) {
	for _, a := range cert.Subject.Names {
		name, ok := a.Value.(string)
		if ok && attributeNames[a.Type.String()] == "CN" {
			names = append(names, name)
		}
	}
	return names
}

// namesHostAsText reports whether a certificate names a host in a way that Mosquitto accepts and Go does not: as its common
// name, or with an address given as a DNS name. As in RFC 6125, the common name counts only if there is no DNS name.
func namesHostAsText(cert *x509.Certificate, host string) bool {
	names, isAddress := cert.DNSNames, net.ParseIP(host) != nil
	if len(names) == 0 && (!isAddress || len(cert.IPAddresses) == 0) {
		names = commonNames(cert)
	}
	host = lowerASCII(host)
	label, domain, _ := strings.Cut(host, ".")
	allowsWildcard := !isAddress && label != "" && strings.Contains(strings.Trim(domain, "."), ".") && !strings.Contains(host, "_")
	return slices.ContainsFunc(names, func(name string) bool {
		name = lowerASCII(name)
		return name == host || allowsWildcard && name == "*."+domain
	})
}

// attributeNames are OpenSSL's short names.
var attributeNames = map[string]string{
	"2.5.4.3": "CN", "2.5.4.4": "SN", "2.5.4.5": "serialNumber", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "street",
	"2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.12": "title", "2.5.4.13": "description", "2.5.4.15": "businessCategory",
	"2.5.4.17": "postalCode", "2.5.4.41": "name", "2.5.4.42": "GN", "2.5.4.43": "initials", "2.5.4.44": "generationQualifier",
	"2.5.4.46": "dnQualifier", "2.5.4.65": "pseudonym", "2.5.4.72": "role", "2.5.4.97": "organizationIdentifier",
	"1.2.840.113549.1.9.1": "emailAddress", "1.2.840.113549.1.9.2": "unstructuredName",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

// Subject writes a certificate's subject as "openssl x509 -nameopt RFC2253" does. That is the user name under Mosquitto's
// use_subject_as_username. pkix.Name's own String puts the parts in another order, and spells some differently.
func Subject(cert *x509.Certificate) string {
	var name []attributeSET
	_, _ = asn1.Unmarshal(cert.RawSubject, &name) // the certificate has been parsed
	var parts []string
	for _, part := range slices.Backward(name) {
		var values []string
		for _, a := range slices.Backward(part) {
			values = append(values, a.String())
		}
		parts = append(parts, strings.Join(values, "+"))
	}
	return strings.Join(parts, ",")
}

func (a attribute) String() string {
	name, known := attributeNames[a.Type.String()]
	text, isText := a.text()
	if !known || !isText {
		return fmt.Sprintf("%s=#%X", a.Type, a.Value.FullBytes)
	}
	out := bytes.NewBufferString(name + "=")
	for i, b := range []byte(text) {
		switch {
		case b < ' ' || b > '~':
			fmt.Fprintf(out, `\%02X`, b)
		case strings.IndexByte(`,+"\<>;`, b) >= 0, i == 0 && b == '#', b == ' ' && (i == 0 || i == len(text)-1):
			out.Write([]byte{'\\', b})
		default:
			out.WriteByte(b)
		}
	}
	return out.String()
}
