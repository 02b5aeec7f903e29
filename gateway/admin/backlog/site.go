package backlog

import (
	"context"
	"crypto/sha256"
	"fmt"

	"layover/mqtt/broker"
	"layover/queue"
)

// Site describes the site whose export an office is importing.
type Site struct {
	// Prefix goes before each topic and lane.
	Name, Prefix string
	// Retain stores retained messages in the office's broker, as broker.Broker.Retain does.
	Retain func(context.Context, []broker.Message) error
}

// retainedValues collects a site's retained messages into batches for the office's broker. A batch is larger than the
// importer's runs, because an office that is not running has to start a broker for each batch.
type retainedValues struct {
	site  *Site
	batch []broker.Message
	// hashes identifies the batch's messages by id, topic and payload hash. bytes is roughly the memory that the batch
	// takes.
	hashes []byte
	bytes  int
}

// noteRetained adds a message to the batch if it sets or clears one of a site's retained values.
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

// finishRetained gives the batch's retained values to the broker, unless an earlier import has done so. The broker
// sometimes can order two values only by when they arrived. Importing a file again would then bring an old value back.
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
