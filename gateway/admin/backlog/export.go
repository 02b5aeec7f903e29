package backlog

import (
	"bufio"
	"context"
	"io"

	"layover/gateway/admin/api"
	"layover/queue"
)

// Export writes, for each upstream, its parked messages and then its pending ones in order of arrival, with those that thinning holds
// back at the end. A lane that is not nil narrows it.
func Export(ctx context.Context, q *queue.Queue, upstreams []string, lane *string, out io.Writer) error {
	buffered := bufio.NewWriterSize(out, 64<<10)
	write := func(m queue.Stored, parking *parked) error {
		r, err := recordOf(m)
		r.Parked = parking
		if err != nil {
			return err
		}
		return api.WriteJSON(buffered, r, "")
	}
	for _, upstream := range upstreams {
		err := q.Parked(ctx, upstream, func(p queue.Parked) error {
			if lane != nil && p.Lane != *lane {
				return nil
			}
			// An outdated message loses its retain flag, so that importing it cannot replace a newer retained value.
			p.Retain = p.Retain && !p.Outdated
			return write(p.Stored, &parked{p.Reason, p.LastError})
		})
		if err == nil {
			err = q.Messages(ctx, queue.Selection{Upstream: upstream, Lane: lane}, func(m queue.Stored) error { return write(m, nil) })
		}
		if err != nil {
			return err
		}
	}
	return buffered.Flush()
}
