package storage

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"layover/queue"
)

func TestDocumentedBudgets(t *testing.T) {
	page, err := os.ReadFile("../../docs/storage.md")
	if err != nil {
		t.Fatal(err)
	}
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	for _, budget := range []int64{1 << 20, 16 << 20, 64 << 20, 256 << 20, 2 << 30, 16 << 30} {
		p := planFor(0, 2*budget)
		a := p.allow(usage{free: 2 * budget}, 0)
		shares := p.shares(a, Settings{MaxAttempts: map[string]int{"up": 0}}, queue.Status{})
		row := fmt.Sprintf("| %s | %s | %s | %s | %s | %s |", size(budget), size(p.buffer), size(p.ballast()), size(a.headroom),
			size(shares[queue.Local].MaxBytes), size(shares["up"].MaxBytes))
		if !strings.Contains(string(page), row) {
			t.Errorf("the page lacks %s", row)
		}
	}
}

func TestFullDiskStopsSessionsGrowingAndDropsNothing(t *testing.T) {
	const held = 2 << 20
	p := planFor(0, 128<<20)
	status := queue.Status{Upstreams: map[string]queue.UpstreamStatus{queue.Local: {Used: held}}}
	a := p.allow(usage{used: p.ballast() + held, ballast: p.ballast()}, held)
	shares := p.shares(a, Settings{MaxAttempts: map[string]int{"up": 0}}, status)
	if up := shares["up"]; shares[queue.Local].MaxBytes != held || up.NoRoom || up.MaxBytes <= 0 || up.MaxBytes > p.buffer {
		t.Fatalf("the shares are %+v", shares)
	}
	if !p.allow(usage{used: p.ballast(), ballast: 3 * p.piece}, held).noRoom {
		t.Fatal("it would admit messages with most of the ballast gone")
	}
}
