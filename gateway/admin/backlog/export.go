package backlog

import (
	"bufio"
	"context"
	"io"

	"golang.org/x/sync/errgroup"

	"layover/gateway/admin/api"
	"layover/queue"
)

// An export is encoded in groups of about groupBytes. Reading from the queue may run up to groupsAhead groups ahead of the
// encoding.
const (
	groupBytes  = 64 << 10
	groupsAhead = 8
)

// Export writes, for each upstream, its parked messages and then its pending ones in order of arrival. Those that thinning
// holds back come last. If lane is not nil, only that lane is exported.
func Export(ctx context.Context, q *queue.Queue, upstreams []string, lane *string, out io.Writer) error {
	groups := make(chan []record, groupsAhead)
	stages, ctx := errgroup.WithContext(ctx)
	var group []record
	bytes := 0
	send := func() error {
		// The channel limits the number of groups, not their bytes. So a group with a large message is followed by empty
		// groups, to take as many slots as its size deserves. At the maximum of groupsAhead+2 sends, nothing more is read
		// until the large group has been written.
		next := make([]record, 0, len(group))
		for range min(max(bytes/groupBytes, 1), groupsAhead+2) {
			select {
			case groups <- group:
				group = nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		group, bytes = next, 0
		return nil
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
