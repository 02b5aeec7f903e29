package certs

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"
)

// partialListExtensions mark a list that has only the changes to another, or only some of an authority's certificates.
var partialListExtensions = []asn1.ObjectIdentifier{{2, 5, 29, 27}, {2, 5, 29, 28}}

// Revocations are the lists of a CRL file. They are safe for concurrent use.
type Revocations struct {
	byIssuer map[string][]*revocationList // by canonical name
}

type revocationList struct {
	signed, signature []byte
	algorithm         x509.SignatureAlgorithm
	issued, due       time.Time // due is zero if the list does not expire
	serials           map[string]bool
}

// signedList is a CRL. x509.ParseRevocationList refuses version 1, which is what "openssl ca" writes unless it numbers its lists.
type signedList struct {
	Content struct {
		Raw        asn1.RawContent
		Version    int `asn1:"optional"`
		Algorithm  pkix.AlgorithmIdentifier
		Issuer     asn1.RawValue
		Issued     time.Time
		Due        time.Time                 `asn1:"optional"`
		Revoked    []pkix.RevokedCertificate `asn1:"optional"`
		Extensions []pkix.Extension          `asn1:"tag:0,optional,explicit"`
	}
	Algorithm pkix.AlgorithmIdentifier
	Signature asn1.BitString
}

// ParseRevocations reads the text that ReadPEM gave for a path.
func ParseRevocations(path string, text []byte) (*Revocations, error) {
	r := &Revocations{byIssuer: map[string][]*revocationList{}}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "X509 CRL" {
			continue
		}
		err := r.add(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	if len(r.byIssuer) == 0 {
		return nil, fmt.Errorf("%s holds no revocation list", path)
	}
	return r, nil
}

func (r *Revocations) add(der []byte) error {
	var crl signedList
	_, err := asn1.Unmarshal(der, &crl)
	if err != nil {
		return errors.New("a revocation list is damaged")
	}
	content := crl.Content
	list := &revocationList{signed: content.Raw, signature: crl.Signature.RightAlign(), issued: content.Issued, due: content.Due, serials: map[string]bool{}}
	extensions := content.Extensions
	for _, entry := range content.Revoked {
		list.serials[entry.SerialNumber.String()] = true
		extensions = append(extensions, entry.Extensions...)
	}
	for _, e := range extensions {
		if e.Critical || slices.ContainsFunc(partialListExtensions, e.Id.Equal) {
			return fmt.Errorf("a revocation list has the extension %s, which is not supported; ask its authority for a full list", e.Id)
		}
	}
	// To learn the algorithm, have crypto/x509 read the list's outline as version 2.
	crl.Content.Raw, crl.Content.Version, crl.Content.Revoked, crl.Content.Extensions = nil, 1, nil, nil
	outline, _ := asn1.Marshal(crl) // if it fails, so does the next line
	parsed, err := x509.ParseRevocationList(outline)
	if err != nil {
		return err
	}
	list.algorithm = parsed.SignatureAlgorithm
	issuer := string(canonicalName(content.Issuer.FullBytes))
	r.byIssuer[issuer] = append(r.byIssuer[issuer], list)
	return nil
}

func (r *Revocations) listsFor(cert *x509.Certificate) []*revocationList {
	return r.byIssuer[string(canonicalName(cert.RawIssuer))]
}

// Issued is when the newest list was issued.
func (r *Revocations) Issued() (latest time.Time) {
	for _, lists := range r.byIssuer {
		for _, list := range lists {
			if list.issued.After(latest) {
				latest = list.issued
			}
		}
	}
	return latest
}

// Warning is empty unless an authority's newest list has expired, or is in the last quarter of its life and within 14 days of its
// end. It continues a sentence that begins with the file. r may be nil.
func (r *Revocations) Warning(now time.Time) string {
	const longestNotice = 14 * 24 * time.Hour
	if r == nil {
		return ""
	}
	var first time.Time
	for _, lists := range r.byIssuer {
		list := slices.MaxFunc(lists, func(a, b *revocationList) int { return a.issued.Compare(b.issued) })
		near := !list.due.IsZero() && list.due.Sub(now) < min(longestNotice, list.due.Sub(list.issued)/4)
		if near && (first.IsZero() || list.due.Before(first)) {
			first = list.due
		}
	}
	switch when := first.UTC().Format("2006-01-02 15:04 MST"); {
	case first.IsZero():
		return ""
	case now.Before(first):
		return "expires on " + when + ", and its authority's clients will then be refused"
	default:
		return "expired on " + when + ", so its authority's clients are refused"
	}
}

// Revoked reports whether any certificate of a path is listed. It checks no signature and no date.
func (r *Revocations) Revoked(path Path) bool {
	if last := path[len(path)-1]; len(path) > 1 && bytes.Equal(last.RawSubject, last.RawIssuer) {
		path = path[:len(path)-1] // a root often shares its serial number with the first certificate that it issued
	}
	return slices.ContainsFunc(path, func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(r.listsFor(cert), func(list *revocationList) bool { return list.serials[cert.SerialNumber.String()] })
	})
}

// Check refuses a path that is revoked. Like OpenSSL, it also refuses one whose first certificate's issuer has no current
// list, since that cannot be told from a revocation that has been withheld.
func (r *Revocations) Check(path Path, now time.Time) error {
	if r.Revoked(path) {
		return errors.New("it has been revoked")
	}
	issuer := path[min(1, len(path)-1)]
	_, limitsKey := extension(issuer, oidKeyUsage)
	if limitsKey && issuer.KeyUsage&x509.KeyUsageCRLSign == 0 {
		return fmt.Errorf("its authority %.100q may not sign revocation lists", issuer.Subject)
	}
	err := fmt.Errorf("crl_file has no list that is signed by its authority, %.100q", path[0].Issuer)
	for _, list := range r.listsFor(path[0]) {
		switch {
		case issuer.CheckSignature(list.algorithm, list.signed, list.signature) != nil:
		case now.Before(list.issued):
			err = fmt.Errorf("its authority's list in crl_file is not valid until %s", list.issued.Format(time.RFC3339))
		case !list.due.IsZero() && !now.Before(list.due):
			err = fmt.Errorf("its authority's list in crl_file expired at %s; issue a new one", list.due.Format(time.RFC3339))
		default:
			return nil
		}
	}
	return err
}
