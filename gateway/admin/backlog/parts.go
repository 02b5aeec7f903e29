package backlog

import (
	"cmp"
	"io"
	"slices"

	"layover/queue"
)

// A file is parsed in parts of partBytes, each on a goroutine of its own, and up to aheadBytes ahead of the line that is visited.
const (
	partBytes  = 64 << 10
	aheadBytes = 4 * partBytes
)

// part is some consecutive lines of a file.
type part struct {
	text  []byte
	lines []parsedLine
	// parsed is closed once each line has its write or its error.
	parsed chan struct{}
}

type parsedLine struct {
	number int
	end    int // in the part's text
	write  queue.Write
	err    error
}

func (p *part) parse(options Options) {
	defer close(p.parsed)
	start := 0
	for i := range p.lines {
		line := &p.lines[i]
		line.write, line.err = options.parse(p.text[start:line.end])
		start = line.end
	}
}

// partReader has a file's lines parsed in parallel, and visits them in order.
type partReader struct {
	options Options
	visit   func(line int, write queue.Write) error
	// open is the part that lines are being added to. started holds the earlier parts, oldest first, that are being parsed
	// or wait to be visited. startedBytes is their total size.
	open         *part
	started      []*part
	startedBytes int
	err          error // the first error from parsing a line or from visit
}

// read visits each message of an export with the number of its line.
func read(in io.Reader, options Options, visit func(line int, write queue.Write) error) error {
	r := partReader{options: options, visit: visit, open: &part{}}
	readErr := readLines(in, options.MaxPayload, r.add)
	r.start(r.open)
	for len(r.started) > 0 {
		r.finishOldest()
	}
	return cmp.Or(r.err, readErr)
}

func (r *partReader) add(number int, line []byte) error {
	p := r.open
	p.text = append(p.text, line...)
	p.lines = append(p.lines, parsedLine{number: number, end: len(p.text)})
	if len(p.text) < partBytes {
		return nil
	}
	r.start(p)
	r.open = &part{}
	for r.startedBytes > aheadBytes {
		done := r.finishOldest()
		clear(done.lines)
		r.open = &part{text: done.text[:0], lines: done.lines[:0]}
	}
	return r.err
}

func (r *partReader) start(p *part) {
	p.parsed = make(chan struct{})
	r.started, r.startedBytes = append(r.started, p), r.startedBytes+len(p.text)
	go p.parse(r.options)
}

// finishOldest waits for the oldest part, and visits its messages unless there has been an error.
func (r *partReader) finishOldest() *part {
	p := r.started[0]
	r.started, r.startedBytes = slices.Delete(r.started, 0, 1), r.startedBytes-len(p.text)
	<-p.parsed
	for i := 0; i < len(p.lines) && r.err == nil; i++ {
		line := &p.lines[i]
		if line.err != nil {
			r.err = &LineError{line.number, line.err}
		} else {
			r.err = r.visit(line.number, line.write)
		}
	}
	return p
}
