package format

import (
	"encoding/binary"

	"layover/queue/internal/ledger"
)

// The records in this file are vital: a rebuild cannot derive them from the messages.

// Meta is the one record that goes with every save.
type Meta struct {
	// NextSeq numbers messages. NextChunk numbers chunks and blobs.
	NextSeq, NextChunk uint64
	// OwnIDs counts the writes whose own ids have been indexed.
	OwnIDs uint64

	// Boot is the number of the latest boot, and BootID is the machine's name for it.
	Boot   uint64
	BootID string
	// Offset is the running time less that boot's uptime, and Run is the running time at the save, in milliseconds.
	Offset int64
	Run    uint64
	// TimeFloor is the latest wall time that was trusted, in Unix milliseconds.
	TimeFloor int64
	// LeastEpoch plus the running time is the least that the wall time can be. It is zero if nothing is known.
	LeastEpoch int64
}

// Encode returns the stored form.
func (m *Meta) Encode() []byte {
	value := newEncoder(80)
	value.uint(m.NextSeq, m.NextChunk, m.OwnIDs, m.Boot, m.Run)
	value.int(m.Offset)
	value.int(m.TimeFloor)
	value.string(m.BootID)
	value.int(m.LeastEpoch)
	return value
}

// DecodeMeta undoes Encode.
func DecodeMeta(value []byte) (m Meta, err error) {
	d := newDecoder(value)
	d.uints(&m.NextSeq, &m.NextChunk, &m.OwnIDs, &m.Boot, &m.Run)
	m.Offset, m.TimeFloor, m.BootID = d.int(), d.int(), d.string()
	if len(d.rest) > 0 { // format 1 ends here
		m.LeastEpoch = d.int()
	}
	return m, d.err
}

// Pause is how far an operator has stopped an upstream.
type Pause uint8

// Package queue documents each value.
const (
	Running Pause = iota
	BulkPaused
	Paused
)

// Destination is the record of an upstream, or of Local.
type Destination struct {
	Name  string
	Pause Pause
	// Acks counts every acknowledgement, repeats included. A rise shows that messages are getting through.
	Acks   uint64
	Ledger ledger.Ledger
	// SharedBytes is the part of the ledger's PendingBytes that takes no room, because lanes share those blobs.
	SharedBytes int64
}

func (d *Destination) counters() []*uint64 {
	l := &d.Ledger
	return []*uint64{&d.Acks, &l.Accepted, &l.Delivered, &l.Pending, &l.Parked, &l.Refused, &l.Duplicates,
		&l.Unheard, &l.PendingBytes, &l.ParkedBytes, &l.Lanes, &l.WaitingLanes}
}

// Encode returns the stored form.
func (d *Destination) Encode() []byte {
	value := newEncoder(64 + len(d.Name))
	value.string(d.Name)
	value.uint(uint64(d.Pause))
	for _, counter := range d.counters() {
		value.uint(*counter)
	}
	// Zeros at the end are left out, so that a new reason changes no record.
	dropped := d.Ledger.Dropped[:]
	for len(dropped) > 0 && dropped[len(dropped)-1] == 0 {
		dropped = dropped[:len(dropped)-1]
	}
	value.uint(uint64(len(dropped)))
	value.uint(dropped...)
	value.int(d.SharedBytes)
	if d.Ledger.HeldBack > 0 {
		value.uint(d.Ledger.HeldBack)
	}
	return value
}

// DecodeDestination undoes Encode.
func DecodeDestination(value []byte) (dest Destination, err error) {
	d := newDecoder(value)
	dest.Name, dest.Pause = d.string(), Pause(d.uint())
	d.uints(dest.counters()...)
	for reason := range min(d.count(), len(dest.Ledger.Dropped)) {
		dest.Ledger.Dropped[reason] = d.uint()
	}
	if len(d.rest) > 0 { // format 1 ends here
		dest.SharedBytes = d.int()
	}
	if len(d.rest) > 0 {
		dest.Ledger.HeldBack = d.uint()
	}
	return dest, d.err
}

// SummaryBuckets is how many sums a Summary has. An altered record changes one sum, so this is also the most altered records of
// one kind that can be counted when none is missing.
const SummaryBuckets = 32

// Summary describes all of the caller's records of one kind.
type Summary struct {
	Count uint64
	// Sums add up the records' checksums. A record's key picks its bucket.
	Sums [SummaryBuckets]uint16
	// Lost is how many records all repairs have found to be missing.
	Lost uint64
}

// Encode returns the stored form.
func (s *Summary) Encode() []byte {
	value := newEncoder(8 + 2*SummaryBuckets)
	value.uint(s.Count, s.Lost)
	sums, _ := binary.Append(nil, binary.BigEndian, s.Sums[:]) // fixed-size numbers always encode
	value.bytes(sums)
	return value
}

// DecodeSummary undoes Encode.
func DecodeSummary(value []byte) (s Summary, err error) {
	d := newDecoder(value)
	d.uints(&s.Count, &s.Lost)
	if _, err := binary.Decode(d.bytes(), binary.BigEndian, s.Sums[:]); err != nil {
		d.fail()
	}
	return s, d.err
}
