package backlog

import (
	"context"
	"crypto/sha256"
	"fmt"

	"layover/mqtt/broker"
	"layover/queue"
)

// Site is whose export an office imports.
type Site struct {
	// Prefix goes before each topic and lane.
	Name, Prefix string
	// Retain is broker.Broker.Retain.
	Retain func(context.Context, []broker.Message) error
}

// retainedValues gives a site's retained messages to the office's broker. Its batches are larger than runs, since a
// stopped office starts a broker for each.
type retainedValues struct {
	site  *Site
	batch []broker.Message
	// hashes name the batch's messages, and bytes is roughly its memory.
	hashes []byte
	bytes  int
}

// noteRetained takes a message if it sets or clears one of a site's retained values.
func (im *importer) noteRetained(ctx context.Context, write queue.Write) error {
	v, m := &im.retained, write.Messages[0]
	if v.site == nil || !m.Retain || m.Live {
		return nil
	}
	v.hashes = fmt.Appendf(v.hashes, "%s\x00%s\x00%x\x00", write.ID, m.Topic, sha256.Sum256(m.Payload))
	write.Messages = []queue.Message{m} // a copy, for expire to change
	if !im.expire(&write) {
		v.batch = append(v.batch, broker.Message{
			Topic: m.Topic, Payload: m.Payload, Properties: m.Properties, QoS: 2, Retain: true, Expiry: write.Messages[0].Expiry,
			FromSite: &broker.FromSite{Name: v.site.Name, ID: write.ID, Received: write.Received, ReceivedUncertain: write.ReceivedUncertain},
		})
	}
	const overhead = 256
	v.bytes += m.Size() + overhead
	if v.bytes < maxRunBytes {
		return nil
	}
	return im.finishRetained(ctx)
}

// finishRetained sets the batch's values, unless an earlier import has. Where only arrival orders two values, a second
// import would otherwise bring the old one back.
func (im *importer) finishRetained(ctx context.Context) error {
	v := im.retained
	im.retained = retainedValues{site: v.site}
	if len(v.batch) == 0 {
		return nil
	}
	key := recordKey(v.hashes)
	_, imported, err := im.queue.Record(ctx, key)
	if err != nil || imported {
		return err
	}
	err = v.site.Retain(ctx, v.batch)
	if err == nil {
		im.queue.Submit(queue.Write{Records: []queue.Change{{Key: key}}}, nil)
	}
	return err
}
