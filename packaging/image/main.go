// Command image packs released binaries into OCI images. It needs no container engine, and the same input gives the same bytes.
//
//	image VERSION SECONDS LICENCES DIRECTORY ARCHITECTURE...
//
// For each architecture it reads DIRECTORY/layover_VERSION_linux_ARCHITECTURE, and writes that name with .oci.tar. Given
// several, it also writes one archive with them all, under the architecture "all". SECONDS is the Unix time of every file.
//
// It is a module of its own, so that its libraries are none of layover's.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

var platforms = map[string]oci.Platform{
	"amd64": {OS: "linux", Architecture: "amd64"},
	"arm64": {OS: "linux", Architecture: "arm64"},
	"armv7": {OS: "linux", Architecture: "arm", Variant: "v7"},
}

// release is what all the images share.
type release struct {
	version  string
	time     time.Time
	licences []byte
}

// tag is the version, less the plus sign that a tag may not have.
func (r release) tag() string { return strings.ReplaceAll(r.version, "+", "-") }

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) < 5 {
		return errors.New("the arguments are VERSION SECONDS LICENCES DIRECTORY ARCHITECTURE, and any more architectures")
	}
	seconds, secondsErr := strconv.ParseInt(args[1], 10, 64)
	licences, licencesErr := os.ReadFile(args[2])
	if err := errors.Join(secondsErr, licencesErr); err != nil {
		return err
	}
	r := release{version: args[0], time: time.Unix(seconds, 0).UTC(), licences: licences}
	prefix := filepath.Join(args[3], "layover_"+r.version+"_linux_")
	var images []image
	for _, arch := range args[4:] {
		platform, known := platforms[arch]
		if !known {
			return fmt.Errorf("there is no image for %s", arch)
		}
		binary, err := os.ReadFile(prefix + arch)
		if err != nil {
			return err
		}
		built, err := r.image(platform, binary)
		if err != nil {
			return err
		}
		if err := r.writeArchive(ctx, prefix+arch+".oci.tar", built); err != nil {
			return err
		}
		images = append(images, built)
	}
	if len(images) == 1 {
		return nil
	}
	return r.writeArchive(ctx, prefix+"all.oci.tar", images...)
}
