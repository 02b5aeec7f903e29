package backlog

import (
	"bufio"
	"context"
	"io"

	"golang.org/x/sync/errgroup"

	"layover/gateway/admin/api"
	"layover/queue"
)

// Export writes, for each upstream, its parked messages and then its pending ones in order of arrival, with those that thinning holds
// back at the end. A lane that is not nil narrows it.
func Export(ctx context.Context, q *queue.Queue, upstreams []string, lane *string, out io.Writer) error {
	// The queue reads on while earlier messages are encoded, by about as much as it reads in one turn.
	const groupBytes, groupsAhead = 64 << 10, 8
	groups := make(chan []record, groupsAhead)
	stages, ctx := errgroup.WithContext(ctx)
	var group []record
	bytes := 0
	send := func() error {
		select {
		case groups <- group:
			group, bytes = make([]record, 0, len(group)), 0
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	stages.Go(func() error {
		defer close(groups)
		err := visitRecords(ctx, q, upstreams, lane, func(r record, size int) error {
			group, bytes = append(group, r), bytes+size+queue.Overhead
			if bytes < groupBytes {
				return nil
			}
			return send()
		})
		if err != nil {
			return err
		}
		return send()
	})
	stages.Go(func() error { return writeRecords(groups, out) })
	return stages.Wait()
}

func visitRecords(ctx context.Context, q *queue.Queue, upstreams []string, lane *string, visit func(r record, size int) error) error {
	convert := func(m queue.Stored, parking *parked) error {
		r, err := recordOf(m)
		r.Parked = parking
		if err != nil {
			return err
		}
		return visit(r, m.Size())
	}
	for _, upstream := range upstreams {
		err := q.Parked(ctx, upstream, func(p queue.Parked) error {
			if lane != nil && p.Lane != *lane {
				return nil
			}
			// An outdated message loses its retain flag, so that importing it cannot replace a newer retained value.
			p.Retain = p.Retain && !p.Outdated
			return convert(p.Stored, &parked{p.Reason, p.LastError})
		})
		if err == nil {
			err = q.Messages(ctx, queue.Selection{Upstream: upstream, Lane: lane}, func(m queue.Stored) error { return convert(m, nil) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func writeRecords(groups <-chan []record, out io.Writer) error {
	buffered := bufio.NewWriterSize(out, 64<<10)
	for group := range groups {
		for i := range group {
			if err := api.WriteJSON(buffered, &group[i], ""); err != nil {
				return err
			}
		}
	}
	return buffered.Flush()
}
