package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	program = "/usr/bin/layover"
	// userID is the one that images without a distribution commonly use. It is the group's too.
	userID = 65532
)

// image is the blobs of one platform.
type image struct {
	platform      oci.Platform
	layer, config []byte
}

// imageConfig adds a health check to the OCI's configuration, in the form that Docker defines.
type imageConfig struct {
	oci.Image
	Config runConfig `json:"config"`
}

type runConfig struct {
	oci.ImageConfig
	Healthcheck healthCheck
}

type healthCheck struct {
	Test                           []string
	Interval, Timeout, StartPeriod time.Duration
	Retries                        int
}

func (r release) image(platform oci.Platform, binary []byte) (image, error) {
	var layer bytes.Buffer
	zip, unzipped := gzip.NewWriter(&layer), digest.Canonical.Digester()
	if err := errors.Join(r.writeTar(io.MultiWriter(zip, unzipped.Hash()), r.files(binary)), zip.Close()); err != nil {
		return image{}, err
	}
	config, err := json.Marshal(imageConfig{
		Image: oci.Image{
			Created: &r.time, Platform: platform,
			RootFS:  oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{unzipped.Digest()}},
			History: []oci.History{{Created: &r.time, CreatedBy: "packaging/build"}},
		},
		Config: runConfig{
			ImageConfig: oci.ImageConfig{
				User: fmt.Sprintf("%d:%d", userID, userID), Entrypoint: []string{program}, Cmd: []string{"run"}, WorkingDir: "/",
				// A container's own loopback is of no use to devices. layover does not start on this address until it is told
				// who may connect.
				Env:          []string{"PATH=/usr/bin", "XDG_STATE_HOME=/var/lib", "LAYOVER_LISTEN=mqtt://0.0.0.0:1883"},
				ExposedPorts: map[string]struct{}{"1883/tcp": {}},
				Volumes:      map[string]struct{}{"/var/lib/layover": {}},
				Labels: map[string]string{
					oci.AnnotationTitle: "layover", oci.AnnotationDescription: "durable MQTT edge gateway", oci.AnnotationVersion: r.version,
				},
			},
			Healthcheck: healthCheck{
				Test: []string{"CMD", program, "health"}, Interval: 30 * time.Second, Timeout: 10 * time.Second, StartPeriod: time.Minute, Retries: 3,
			},
		},
	})
	return image{platform, layer.Bytes(), config}, err
}

// file is an entry of a tar. A name that ends with a slash is a directory.
type file struct {
	name  string
	mode  int64
	owner int
	data  []byte
}

func (r release) files(binary []byte) []file {
	dir := func(name string) file { return file{name: name + "/", mode: 0o755} }
	plain := func(name string, data []byte) file { return file{name: name, mode: 0o644, data: data} }
	return []file{
		dir("etc"),
		plain("etc/group", fmt.Appendf(nil, "root:x:0:\nlayover:x:%d:\n", userID)),
		dir("etc/layover"),
		plain("etc/passwd", fmt.Appendf(nil, "root:x:0:0::/:/sbin/nologin\nlayover:x:%d:%[1]d::/var/lib/layover:/sbin/nologin\n", userID)),
		dir("etc/ssl"), dir("etc/ssl/certs"),
		plain("etc/ssl/certs/ca-certificates.crt", authorities()),
		{name: "tmp/", mode: 0o1777},
		dir("usr"), dir("usr/bin"),
		{name: program[1:], mode: 0o755, data: binary},
		dir("usr/share"), dir("usr/share/doc"), dir("usr/share/doc/layover"),
		plain("usr/share/doc/layover/THIRD-PARTY-LICENSES", fmt.Appendf(nil, "%s\n==== /etc/ssl/certs/ca-certificates.crt\n\n%s\n", r.licences, authoritiesNotice)),
		dir("var"), dir("var/lib"),
		// A new volume takes its owner from this.
		{name: "var/lib/layover/", mode: 0o700, owner: userID},
	}
}

const authoritiesNotice = "These certificates are from Mozilla's NSS trust store, which is under the Mozilla Public License 2.0: https://mozilla.org/MPL/2.0/"

// authorities are Mozilla's, and not those of the machine that builds, which may have private ones. Those that Mozilla
// trusts only up to a date are left out, since a PEM file cannot say so.
func authorities() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

func (r release) writeTar(out io.Writer, files []file) error {
	archive := tar.NewWriter(out)
	for _, f := range files {
		err := archive.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Uid: f.owner, Gid: f.owner, Size: int64(len(f.data)), ModTime: r.time})
		if err != nil {
			return err
		}
		if _, err := archive.Write(f.data); err != nil {
			return err
		}
	}
	return archive.Close()
}
