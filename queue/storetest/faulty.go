package storetest

import (
	"sync"
	"sync/atomic"

	"layover/queue"
)

// Faulty wraps a store, so that a test can fail, delay and watch its calls. Its methods may be called
// from any goroutine.
type Faulty struct {
	store queue.Store

	busy     atomic.Int32
	overlaps atomic.Int64
	saves    atomic.Int64

	mutex      sync.Mutex
	beforeSave func([]queue.Change) error
	afterSave  func() error
	readError  error
}

// NewFaulty wraps a store, and at first changes nothing.
func NewFaulty(store queue.Store) *Faulty { return &Faulty{store: store} }

// BeforeSave sets a function that runs at the start of each save. It may block, and an error from it
// fails the save with nothing written. Nil removes it.
func (f *Faulty) BeforeSave(hook func([]queue.Change) error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.beforeSave = hook
}

// AfterSave is like BeforeSave, but the changes have landed, as they may when a sync fails.
func (f *Faulty) AfterSave(hook func() error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.afterSave = hook
}

// FailSaves makes every save fail with err, or none if it is nil.
func (f *Faulty) FailSaves(err error) {
	f.BeforeSave(func([]queue.Change) error { return err })
}

// FailReads makes every read fail with err, or none if it is nil.
func (f *Faulty) FailReads(err error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.readError = err
}

// BlockSaves makes saves wait until release is called. entered is closed when the first one is waiting.
func (f *Faulty) BlockSaves() (entered <-chan struct{}, release func()) {
	waiting, released := make(chan struct{}), make(chan struct{})
	enter := sync.OnceFunc(func() { close(waiting) })
	f.BeforeSave(func([]queue.Change) error {
		enter()
		<-released
		return nil
	})
	return waiting, sync.OnceFunc(func() { close(released) })
}

// Overlaps counts the calls that began while another was under way. The contract allows none.
func (f *Faulty) Overlaps() int { return int(f.overlaps.Load()) }

// Saves counts the saves that have begun.
func (f *Faulty) Saves() int { return int(f.saves.Load()) }

func (f *Faulty) enter() (leave func()) {
	if f.busy.Add(1) > 1 {
		f.overlaps.Add(1)
	}
	return func() { f.busy.Add(-1) }
}

// Save implements queue.Store.
func (f *Faulty) Save(changes []queue.Change) error {
	defer f.enter()()
	f.saves.Add(1)
	f.mutex.Lock()
	before, after := f.beforeSave, f.afterSave
	f.mutex.Unlock()
	if before != nil {
		if err := before(changes); err != nil {
			return err
		}
	}
	if err := f.store.Save(changes); err != nil || after == nil {
		return err
	}
	return after()
}

func (f *Faulty) readFault() error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.readError
}

// Get implements queue.Store.
func (f *Faulty) Get(key []byte) ([]byte, bool, error) {
	defer f.enter()()
	if err := f.readFault(); err != nil {
		return nil, false, err
	}
	return f.store.Get(key)
}

// Scan implements queue.Store.
func (f *Faulty) Scan(span queue.Span) (queue.Page, error) {
	defer f.enter()()
	if err := f.readFault(); err != nil {
		return queue.Page{}, err
	}
	return f.store.Scan(span)
}
