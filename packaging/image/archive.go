package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/content"
	layout "oras.land/oras-go/v2/content/oci"
)

// dockerManifest is an entry of the manifest.json that "docker load" reads unless it keeps its images in containerd.
type dockerManifest struct {
	Config           string
	RepoTags, Layers []string
}

// blob is some content with its descriptor.
type blob struct {
	oci.Descriptor
	data []byte
}

func newBlob(mediaType string, data []byte) blob {
	return blob{content.NewDescriptorFromBytes(mediaType, data), data}
}

func jsonBlob[T oci.Manifest | oci.Index](mediaType string, value T) blob {
	data, _ := json.Marshal(value) // plain data, which always encodes
	return newBlob(mediaType, data)
}

func (b blob) path() string {
	return path.Join(oci.ImageBlobsDir, b.Digest.Algorithm().String(), b.Digest.Encoded())
}

// writeArchive writes an OCI image layout as a tar. Its one tag names the image, or an index of several.
func (r release) writeArchive(ctx context.Context, name string, images ...image) error {
	version := specs.Versioned{SchemaVersion: 2}
	index := oci.Index{Versioned: version, MediaType: oci.MediaTypeImageIndex}
	var (
		blobs  []blob
		docker []dockerManifest
	)
	for _, image := range images {
		config, layer := newBlob(oci.MediaTypeImageConfig, image.config), newBlob(oci.MediaTypeImageLayerGzip, image.layer)
		manifest := jsonBlob(oci.MediaTypeImageManifest, oci.Manifest{
			Versioned: version, MediaType: oci.MediaTypeImageManifest, Config: config.Descriptor, Layers: []oci.Descriptor{layer.Descriptor},
		})
		manifest.Platform = &image.platform
		blobs, index.Manifests = append(blobs, layer, config, manifest), append(index.Manifests, manifest.Descriptor)
		docker = append(docker, dockerManifest{Config: config.path(), RepoTags: []string{"layover:" + r.tag()}, Layers: []string{layer.path()}})
	}
	if len(images) > 1 {
		blobs = append(blobs, jsonBlob(oci.MediaTypeImageIndex, index))
	}
	files, err := r.layOut(ctx, blobs)
	if err != nil {
		return err
	}
	if len(images) == 1 {
		data, _ := json.Marshal(docker) // plain data too
		files = append(files, file{name: "manifest.json", mode: 0o644, data: data})
	}
	out, err := os.Create(name)
	if err != nil {
		return err
	}
	return errors.Join(r.writeTar(out, files), out.Close())
}

// layOut gives the files of a layout that holds the blobs, and has the last of them tagged.
func (r release) layOut(ctx context.Context, blobs []blob) (files []file, err error) {
	dir, err := os.MkdirTemp("", "layover-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	// The blobs go in beneath the store, which would list every manifest in index.json. Tools want one entry there.
	storage, err := layout.NewStorage(dir)
	if err != nil {
		return nil, err
	}
	for _, b := range blobs {
		if err := storage.Push(ctx, b.Descriptor, bytes.NewReader(b.data)); err != nil {
			return nil, err
		}
	}
	store, err := layout.NewWithContext(ctx, dir)
	if err != nil {
		return nil, err
	}
	top := blobs[len(blobs)-1].Descriptor
	top.Annotations = map[string]string{"io.containerd.image.name": "docker.io/library/layover:" + r.tag()}
	if err := store.Tag(ctx, top, r.tag()); err != nil {
		return nil, err
	}
	tree := os.DirFS(dir)
	err = fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		files = append(files, file{name: name, mode: 0o644, data: data})
		return err
	})
	return files, err
}
