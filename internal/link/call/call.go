// Package call carries the admin API's requests from an office to a site, and their answers back. It knows nothing of
// what they mean. It promises that:
//
//   - A call is made at most once, and its answer can be fetched on a later connection (TestAnAnswerOutlivesItsConnection).
//   - Neither end can make the other hold more than a fixed amount (TestASiteHoldsFewCalls, TestBadAnswersAreRefused).
package call

import (
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"

	"layover/internal/link"
)

// MaxBody bounds the body of a Response, before it is compressed.
const MaxBody = 4 << 20

// Request is a call as it reaches a site.
type Request struct {
	*link.Call
	// Upstream names the upstream that carried the call, and Manage is that upstream's manage setting.
	Upstream string
	Manage   bool
}

// Response is the whole answer to a call.
type Response struct {
	// Status is HTTP's, and Body is JSON.
	Status int
	Body   []byte
	// Managed says that the call needed manage = true.
	Managed bool
}

func compress(body []byte) []byte {
	var packed bytes.Buffer
	// Nothing here can fail, with this level and a buffer.
	writer, _ := flate.NewWriter(&packed, flate.BestCompression)
	_, _ = writer.Write(body)
	_ = writer.Close()
	return packed.Bytes()
}

// The errors of Collector.Add.
var (
	ErrUnknown   = errors.New("the site has no record of the call")
	ErrBadAnswer = errors.New("the site's answer is not valid")
)

// Collector joins the pieces of one answer, at the office.
type Collector struct{ packed []byte }

// Offset is where the next piece starts.
func (c *Collector) Offset() int { return len(c.packed) }

// Add takes the piece at Offset, and gives the response if that was the last.
func (c *Collector) Add(answer *link.Answer) (*Response, error) {
	c.packed = append(c.packed, answer.Piece...)
	switch {
	case answer.Status == 0:
		return nil, ErrUnknown
	case len(answer.Piece) == 0 || len(c.packed) > answer.Size:
		return nil, fmt.Errorf("%w: its pieces do not add up", ErrBadAnswer)
	case len(c.packed) < answer.Size:
		return nil, nil
	}
	body, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(c.packed)), MaxBody+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrBadAnswer, err)
	case len(body) > MaxBody:
		return nil, fmt.Errorf("%w: it unpacks to more than %d MiB", ErrBadAnswer, MaxBody>>20)
	}
	return &Response{Status: answer.Status, Body: body, Managed: answer.Managed}, nil
}
