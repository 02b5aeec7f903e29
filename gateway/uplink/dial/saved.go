package dial

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"layover/queue"
)

const (
	// A long window is saved each time that another 1/saveShare of its amount has been sent.
	saveShare = 20
	// savedSlots bounds a saved window, as windowSlots does one in memory.
	savedSlots = 16
)

// savedPace is the stored form of a pacer's windows.
type savedPace struct {
	// When it was saved: in the queue's running time, and in Unix milliseconds if the clock was trusted.
	Run     uint64        `json:"run"`
	Wall    int64         `json:"wall,omitempty"`
	Hold    time.Duration `json:"hold,omitempty"`
	Windows []savedWindow `json:"windows,omitempty"`
}

type savedWindow struct {
	Bytes    bool          `json:"bytes,omitempty"`
	Per      time.Duration `json:"per"`
	Answered []savedAmount `json:"answered,omitempty"`
	// Reserved is the amount that may be sent before the next save. After a crash, all of it is assumed to have just been
	// sent.
	Reserved int64 `json:"reserved,omitempty"`
}

type savedAmount struct {
	Age    time.Duration `json:"age"`
	Amount int64         `json:"amount"`
}

// restore fills the windows from those that were saved, whose limits may have been different.
func (p *Pacer) restore() error {
	record, found, err := p.queue.Record(context.Background(), p.key)
	if err != nil {
		return fmt.Errorf("reading the upstream's rate windows: %w", err)
	}
	var saved savedPace
	p.stored = found
	if !found || json.Unmarshal(record, &saved) != nil {
		return nil //nolint:nilerr // a damaged record is no reason to keep a site off the air
	}
	now, run := time.Now(), p.queue.Now().Run
	elapsed := time.Duration(run-min(saved.Run, run)) * time.Millisecond
	if wall, trusted := p.clock(); trusted && saved.Wall != 0 {
		elapsed = max(elapsed, wall.Sub(time.UnixMilli(saved.Wall)))
	}
	p.heldUntil = now.Add(saved.Hold - elapsed)
	// A limit carries on from the shortest saved window that covers it, or else from the longest.
	slices.SortFunc(saved.Windows, func(a, b savedWindow) int { return cmp.Compare(a.Per, b.Per) })
	for i := range p.windows {
		w := &p.windows[i]
		var from savedWindow
		for _, candidate := range saved.Windows {
			if candidate.Bytes == w.Bytes && from.Per < w.Per {
				from = candidate
			}
		}
		for _, past := range from.Answered {
			w.answer(now.Add(-past.Age-elapsed), load{past.Amount, past.Amount})
		}
		w.answer(now, load{from.Reserved, from.Reserved})
	}
	return nil
}

// reserve saves the windows before more is sent than the last save reserved, so that a crash cannot make the pacer exceed a
// limit. A short window reserves its whole amount, and so needs only one save. The cost is a wait of one window after a
// crash.
func (p *Pacer) reserve(ctx context.Context, sending load) {
	p.mutex.Lock()
	due := false
	for i := range p.windows {
		w := &p.windows[i]
		w.unsaved += w.cost(sending)
		due = due || !p.reserved || w.Per > longWindow && w.unsaved > w.Amount/saveShare
	}
	if !due {
		p.mutex.Unlock()
		return
	}
	p.reserved = true
	saved := make(chan struct{})
	p.save(true, func(queue.Receipt, error) { close(saved) }) // a save that fails goes with the next
	p.mutex.Unlock()
	select {
	case <-saved:
	case <-ctx.Done():
	}
}

// Save stores the windows exactly, for the next pacer. Call it when all links are closed.
func (p *Pacer) Save() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.stored || time.Now().Before(p.heldUntil) {
		p.save(false, nil)
	}
}

func (p *Pacer) save(reserving bool, done func(queue.Receipt, error)) {
	now := time.Now()
	saved := savedPace{Run: p.queue.Now().Run, Hold: max(p.heldUntil.Sub(now), 0)}
	if wall, trusted := p.clock(); trusted {
		saved.Wall = wall.UnixMilli()
	}
	for i := range p.windows {
		w := &p.windows[i]
		w.expire(now)
		to := savedWindow{Bytes: w.Bytes, Per: w.Per, Reserved: w.cost(p.out)}
		for _, past := range slices.Backward(w.answered) {
			age := max(w.Per-past.at.Sub(now), 0)
			if last := len(to.Answered) - 1; last >= 0 && age-to.Answered[last].Age < w.Per/savedSlots {
				to.Answered[last].Amount += past.amount
			} else {
				to.Answered = append(to.Answered, savedAmount{age, past.amount})
			}
		}
		slices.Reverse(to.Answered)
		if reserving && w.Per > longWindow {
			to.Reserved += w.Amount / saveShare
		} else if reserving {
			to.Reserved = w.Amount
		}
		w.unsaved, saved.Windows = 0, append(saved.Windows, to)
	}
	record, _ := json.Marshal(saved) // only numbers
	p.stored = true
	p.queue.Submit(queue.Write{Records: []queue.Change{{Key: p.key, Value: record}}}, done)
}
