package dial

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"layover/queue"
)

const (
	// meterTick is how soon a new period, or a clock that was set, is noticed.
	meterTick = 5 * time.Second
	// The count is saved after each hundredth of the cap, and otherwise only every meterSaveEvery, to limit wear on an SD
	// card.
	meterSaveEvery = time.Hour
	meterSaveParts = 100
)

// Usage is an upstream's bytes on the wire, with TCP and IP headers, in the present period. That is a month if there is no cap.
type Usage struct {
	Sent       int64  `json:"sent"`
	Received   int64  `json:"received"`
	Period     Period `json:"period"`
	Cap        int64  `json:"cap,omitempty"`
	Capped     bool   `json:"capped,omitempty"`
	BillingDay int    `json:"billing_day,omitempty"`
	// MonthBytes is both ways in the billing month, whatever the period is.
	MonthBytes int64 `json:"month_bytes"`
	// Start and End are the period's. They are zero while the clock is not trusted.
	Start time.Time `json:"period_start,omitzero"`
	End   time.Time `json:"period_end,omitzero"`
}

// tally is the stored form of the count.
type tally struct {
	Sent     int64 `json:"sent"`
	Received int64 `json:"received"`
	// Began and BeganRun are when counting began. Began is in Unix seconds, and is zero until the clock is trusted. BeganRun
	// is in the queue's running time, which setting the clock cannot change.
	Began    int64  `json:"began"`
	BeganRun uint64 `json:"began_run"`
	// With a daily cap, Earlier is the bytes counted on the earlier days of this billing month. EarlierRun is the BeganRun
	// of the first of those days.
	Earlier    int64  `json:"earlier,omitempty"`
	EarlierRun uint64 `json:"earlier_run,omitempty"`
}

func (t tally) total() int64 { return t.Sent + t.Received }

func (t tally) monthBeganRun() uint64 {
	if t.Earlier > 0 {
		return t.EarlierRun
	}
	return t.BeganRun
}

// Meter counts an upstream's bytes on the wire against its cap. It is safe for concurrent use, and a nil
// Meter counts nothing.
type Meter struct {
	queue *queue.Queue
	key   []byte
	limit DataCap
	clock Clock
	log   zerolog.Logger
	due   chan struct{}
	// accounts has a key for each open *account that the kernel counts for.
	accounts      sync.Map
	written, read atomic.Int64

	mutex    sync.Mutex
	count    tally
	saved    tally
	capped   bool
	phase    context.Context // ends when capped changes
	endPhase context.CancelFunc
}

// NewMeter carries on from the count that the queue holds for the upstream.
func NewMeter(q *queue.Queue, upstream string, limit DataCap, clock Clock, log zerolog.Logger) (*Meter, error) {
	limit.Per = cmp.Or(limit.Per, Month)
	m := &Meter{queue: q, key: []byte("u/meter/" + upstream), limit: limit, clock: clock, log: log, due: make(chan struct{}, 1)}
	m.phase, m.endPhase = context.WithCancel(context.Background())
	record, found, err := q.Record(context.Background(), m.key)
	if err != nil {
		return nil, fmt.Errorf("reading the byte count of upstream %q: %w", upstream, err)
	}
	// A damaged count starts again, since it is no reason to keep a site off the air.
	if !found || json.Unmarshal(record, &m.count) != nil {
		m.count = tally{BeganRun: q.Now().Run}
	}
	m.turnPeriod()
	m.saved = m.count
	return m, nil
}

// Add counts bytes.
func (m *Meter) Add(sent, received int) { m.charge(cost{int64(sent), int64(received)}) }

func (m *Meter) charge(c cost) {
	if m == nil {
		return
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.count.Sent += c.sent
	m.count.Received += c.received
	if m.limit.Bytes == 0 {
		return
	}
	if m.checkCap() || m.count.total()-m.saved.total() >= max(m.limit.Bytes/meterSaveParts, 1<<10) {
		select {
		case m.due <- struct{}{}:
		default:
		}
	}
}

// Usage returns the count.
func (m *Meter) Usage() Usage {
	m.updateAccounts()
	var start, end time.Time
	now, trusted := m.clock()
	if trusted {
		start, end = m.limit.Bounds(now)
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return Usage{
		Sent: m.count.Sent, Received: m.count.Received, Period: m.limit.Per, Cap: m.limit.Bytes, Capped: m.capped,
		BillingDay: m.limit.BillingDay, MonthBytes: m.count.Earlier + m.count.total(), Start: start, End: end,
	}
}

// PeriodLeft is how long the present period still has to run, whether or not the clock is trusted.
func (m *Meter) PeriodLeft() time.Duration {
	now, trusted := m.clock()
	if trusted {
		_, end := m.limit.Bounds(now)
		return end.Sub(now)
	}
	run := m.queue.Now().Run
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return max(m.limit.Per.longest()-time.Duration(run-min(m.count.BeganRun, run))*time.Millisecond, 0)
}

// Streamed gives the bytes that have been written to TCP sockets and read from them since the meter was made. They have no headers.
func (m *Meter) Streamed() (written, read int64) { return m.written.Load(), m.read.Load() }

// Capped reports whether the cap is used up.
func (m *Meter) Capped() bool {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.capped
}

// updateAccounts charges the packets that go with no read or write: acknowledgements and resends.
func (m *Meter) updateAccounts() {
	for open := range m.accounts.Range {
		open.(*account).update()
	}
}

// allowance is how many bytes are left, with a context that ends when the cap is reached or lifted.
// Without a cap there is no context.
func (m *Meter) allowance() (left int64, phase context.Context) {
	if m == nil || m.limit.Bytes == 0 {
		return math.MaxInt64, nil
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.limit.Bytes - m.count.total(), m.phase
}

// Run saves the count and starts new periods until the context ends, and then saves once more.
func (m *Meter) Run(ctx context.Context) {
	tick, hourly := time.NewTicker(meterTick), time.NewTicker(meterSaveEvery)
	defer tick.Stop()
	defer hourly.Stop()
	defer m.save()
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.due:
			m.save()
		case <-hourly.C:
			m.save()
		case <-tick.C:
			m.updateAccounts()
			if m.turnPeriod() {
				m.save()
			}
		}
	}
}

// save need not wait: the queue retries a failed save, and finishes all before it closes.
func (m *Meter) save() {
	m.mutex.Lock()
	count, changed := m.count, m.count != m.saved
	m.saved = count
	m.mutex.Unlock()
	if changed {
		record, _ := json.Marshal(count) // only integers
		m.queue.Submit(queue.Write{Records: []queue.Change{{Key: m.key, Value: record}}}, nil)
	}
}

// turnPeriod starts a new period when the calendar says so. If the clock is not trusted, it waits until a whole period of
// running time has passed. So neither a jump of an untrusted clock nor a reboot resets the count early.
func (m *Meter) turnPeriod() (changed bool) {
	now, trusted := m.clock()
	run := m.queue.Now().Run
	m.mutex.Lock()
	defer m.mutex.Unlock()
	before := m.count
	m.count.BeganRun = min(m.count.BeganRun, run)
	over := time.Duration(run-m.count.BeganRun)*time.Millisecond >= m.limit.Per.longest()
	if trusted && m.count.Began != 0 {
		start, end := m.limit.Bounds(time.Unix(m.count.Began, 0))
		if !now.Before(start) {
			over = !now.Before(end)
		}
	}
	if over {
		m.count = tally{BeganRun: run}
		if m.limit.Per == Day && m.sameMonth(before, now, trusted, run) {
			m.count.Earlier, m.count.EarlierRun = before.Earlier+before.total(), before.monthBeganRun()
		}
	}
	if trusted && m.count.Began == 0 {
		m.count.Began = now.Unix()
	}
	m.checkCap()
	return m.count != before
}

// sameMonth reports whether a day that has ended was in the present billing month: by the calendar, or else by running time.
func (m *Meter) sameMonth(day tally, now time.Time, trusted bool, run uint64) bool {
	if trusted && day.Began != 0 {
		start, _ := DataCap{Per: Month, BillingDay: m.limit.BillingDay}.Bounds(now)
		return day.Began >= start.Unix()
	}
	return time.Duration(run-min(day.monthBeganRun(), run))*time.Millisecond < Month.longest()
}

// checkCap acts on the cap being reached or lifted, and reports whether either happened.
func (m *Meter) checkCap() bool {
	capped := m.limit.Bytes > 0 && m.count.total() >= m.limit.Bytes
	if capped == m.capped {
		return false
	}
	m.capped = capped
	m.endPhase()
	m.phase, m.endPhase = context.WithCancel(context.Background())
	if capped {
		m.log.Warn().Stringer("data_cap", m.limit).Msg("the data cap is used up, so only raised priorities are sent")
	} else {
		m.log.Info().Msg("the data cap allows sending again")
	}
	return true
}

func (p Period) longest() time.Duration {
	if p == Month {
		return 31 * 24 * time.Hour
	}
	return 24 * time.Hour
}
