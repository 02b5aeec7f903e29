package certs

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"slices"
)

// OpenSSL is laxer than crypto/x509 in some things and stricter in others. A chain that needs its laxness gets its
// strictness too: crypto/x509 verifies copies in which the differences are smoothed out, and checkPath adds the rest.

const minRSABits = 2048 // security level 2

var (
	oidKeyUsage         = asn1.ObjectIdentifier{2, 5, 29, 15}
	oidAltName          = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidNameConstraints  = asn1.ObjectIdentifier{2, 5, 29, 30}
	oidAuthorityKeyID   = asn1.ObjectIdentifier{2, 5, 29, 35}
	oidExtendedKeyUsage = asn1.ObjectIdentifier{2, 5, 29, 37}
	oidNetscapeType     = asn1.ObjectIdentifier{2, 16, 840, 1, 113730, 1, 1}
	// uncheckedExtensions are enforced by OpenSSL even if they are not critical: address blocks, AS numbers and proxies.
	uncheckedExtensions = []asn1.ObjectIdentifier{{1, 3, 6, 1, 5, 5, 7, 1, 7}, {1, 3, 6, 1, 5, 5, 7, 1, 8}, {1, 3, 6, 1, 5, 5, 7, 1, 14}}
)

func extension(cert *x509.Certificate, id asn1.ObjectIdentifier) (value []byte, found bool) {
	i := slices.IndexFunc(cert.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(id) })
	if i < 0 {
		return nil, false
	}
	return cert.Extensions[i].Value, true
}

// normaliseAll copies certificates, with their names in canonical form. The signed bytes stay as they are.
func normaliseAll(all []*x509.Certificate) []*x509.Certificate {
	copies := make([]*x509.Certificate, len(all))
	for i, cert := range all {
		copies[i] = new(*cert)
		copies[i].RawSubject, copies[i].RawIssuer = canonicalName(cert.RawSubject), canonicalName(cert.RawIssuer)
	}
	return copies
}

// selfIssued reports whether OpenSSL takes a normalised certificate for the end of a chain.
func selfIssued(cert *x509.Certificate) bool {
	return bytes.Equal(cert.RawSubject, cert.RawIssuer) && !keyIDsDiffer(cert, cert)
}

func keyIDsDiffer(cert, issuer *x509.Certificate) bool {
	return len(cert.AuthorityKeyId) > 0 && len(issuer.SubjectKeyId) > 0 && !bytes.Equal(cert.AuthorityKeyId, issuer.SubjectKeyId)
}

func (a *Authorities) verifyAsOpenSSL(chain []*x509.Certificate, options x509.VerifyOptions) (paths []Path, err error) {
	chain = normaliseAll(chain)
	options.Roots, options.Intermediates = x509.NewCertPool(), poolOf(chain[1:])
	for _, cert := range a.normalised() {
		if !selfIssued(cert) {
			options.Intermediates.AddCert(cert)
			continue
		}
		root := *cert
		if !root.BasicConstraintsValid && root.KeyUsage&x509.KeyUsageCertSign != 0 {
			root.BasicConstraintsValid, root.IsCA, root.MaxPathLen = true, true, -1
		}
		options.Roots.AddCert(&root)
	}
	leaf := chain[0]
	if len(leaf.DNSNames) == 0 {
		// The common name may stand for a host, so it is held to the authorities' name constraints.
		leaf.DNSNames = commonNames(leaf)
		leaf.Extensions = append(slices.Clip(leaf.Extensions), pkix.Extension{Id: oidAltName})
	}
	found, err := leaf.Verify(options)
	for _, path := range found {
		err = checkPath(path, options.KeyUsages[0])
		if err == nil {
			paths = append(paths, path)
		}
	}
	if len(paths) > 0 {
		return paths, nil
	}
	return nil, err
}

// checkPath refuses what OpenSSL would, in a path that crypto/x509 has verified.
func checkPath(path Path, usage x509.ExtKeyUsage) error {
	for i, cert := range path {
		isRoot := i == len(path)-1
		key, isRSA := cert.PublicKey.(*rsa.PublicKey)
		_, limitsPurpose := extension(cert, oidExtendedKeyUsage)
		_, limitsKey := extension(cert, oidKeyUsage)
		var fault string
		switch {
		case isRSA && key.N.BitLen() < minRSABits:
			fault = fmt.Sprintf("has an RSA key of only %d bits", key.N.BitLen())
		case limitsPurpose && !slices.Contains(cert.ExtKeyUsage, usage), i == 0 && !leafServes(cert, usage):
			fault = "is not meant for this end of a TLS connection"
		case i > 0 && limitsKey && cert.KeyUsage&x509.KeyUsageCertSign == 0:
			fault = "may not sign certificates"
		case !isRoot && selfIssued(cert):
			fault = "has the same subject as its authority"
		case isRoot && !signsItself(cert):
			fault = "is not a root, and its issuer is missing"
		case !namesIssuer(cert, path[min(i+1, len(path)-1)]):
			fault = "names another certificate as its authority's"
		case !constrainsOnlyHosts(cert) || slices.ContainsFunc(cert.Extensions, isUnchecked):
			fault = "has constraints that cannot be checked"
		default:
			continue
		}
		return fmt.Errorf("the certificate of %.100q %s", cert.Subject, fault)
	}
	return nil
}

func isUnchecked(e pkix.Extension) bool { return slices.ContainsFunc(uncheckedExtensions, e.Id.Equal) }

// signsItself lets an old root's MD5 signature pass. Nothing rests on it, since the root is in the CA file.
func signsItself(root *x509.Certificate) bool {
	err := root.CheckSignature(root.SignatureAlgorithm, root.RawTBSCertificate, root.Signature)
	return err == nil || errors.As(err, new(x509.InsecureAlgorithmError))
}

// leafServes reads the two limits on a certificate's use that crypto/x509 ignores.
func leafServes(leaf *x509.Certificate, usage x509.ExtKeyUsage) bool {
	keyUsages, netscapeBit := x509.KeyUsageDigitalSignature|x509.KeyUsageKeyAgreement, 0
	if usage == x509.ExtKeyUsageServerAuth {
		keyUsages, netscapeBit = keyUsages|x509.KeyUsageKeyEncipherment, 1
	}
	_, limitsKey := extension(leaf, oidKeyUsage)
	if limitsKey && leaf.KeyUsage&keyUsages == 0 {
		return false
	}
	value, found := extension(leaf, oidNetscapeType)
	var types asn1.BitString
	_, err := asn1.Unmarshal(value, &types)
	return !found || err == nil && types.At(netscapeBit) == 1
}

// namesIssuer checks each part of the authority key identifier that a certificate has.
func namesIssuer(cert, issuer *x509.Certificate) bool {
	const directoryName = 4
	value, found := extension(cert, oidAuthorityKeyID)
	if !found {
		return true
	}
	var id struct {
		Key    []byte          `asn1:"optional,tag:0"`
		Names  []asn1.RawValue `asn1:"optional,tag:1"`
		Serial *big.Int        `asn1:"optional,tag:2"`
	}
	_, err := asn1.Unmarshal(value, &id)
	isOther := func(name asn1.RawValue) bool {
		return name.Tag == directoryName && !bytes.Equal(canonicalName(name.Bytes), issuer.RawIssuer)
	}
	return err == nil && !keyIDsDiffer(cert, issuer) && !slices.ContainsFunc(id.Names, isOther) &&
		(id.Serial == nil || id.Serial.Cmp(issuer.SerialNumber) == 0)
}

// constrainsOnlyHosts reports whether all of a certificate's name constraints are on DNS names and addresses. OpenSSL applies
// other kinds to the subject, which crypto/x509 does not.
func constrainsOnlyHosts(cert *x509.Certificate) bool {
	const dnsName, ipAddress = 2, 7
	value, found := extension(cert, oidNameConstraints)
	if !found {
		return true
	}
	var subtrees struct {
		Permitted [][]asn1.RawValue `asn1:"optional,tag:0"`
		Excluded  [][]asn1.RawValue `asn1:"optional,tag:1"`
	}
	_, err := asn1.Unmarshal(value, &subtrees)
	return err == nil && !slices.ContainsFunc(slices.Concat(subtrees.Permitted, subtrees.Excluded), func(subtree []asn1.RawValue) bool {
		return len(subtree) != 1 || subtree[0].Tag != dnsName && subtree[0].Tag != ipAddress
	})
}
