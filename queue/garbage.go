package queue

// Dropping a lane is quick whatever it holds: its messages are counted and its record reset at once. A
// garbage record then stands for its chunks, which are deleted a page at a time.

func (c *core) dropLane(upstream, name string, reason DropReason) {
	dest := c.destination(upstream)
	l, err := c.lane(dest, name)
	if err != nil {
		c.readFailed(err)
		dest.doomed[name] = reason
		return
	}
	c.empty(l, reason)
}

func (c *core) empty(l *lane, reason DropReason) {
	if l.count == 0 {
		return
	}
	for _, e := range l.window {
		e.turn++
	}
	l.dest.inFlight -= l.inFlight
	l.inFlight = 0
	l.endLease()
	c.rewind(l, 0)
	// The chunks in memory are written out as they stand, so that one way of deleting serves for all.
	for number, k := range c.dirtyChunks {
		if k.lane == l {
			for _, change := range c.indexChunk([]Change{k.record()}, k) {
				c.view.change(change)
			}
			delete(c.dirtyChunks, number)
		}
	}
	l.fresh = nil
	c.putGarbage(l)

	l.dest.ledger.Dropped[reason] += l.count
	c.shrink(l, l.count, l.bytes)
	c.advance(l)
}

func (c *core) collectGarbage() {
	for c.garbage && !c.tired() {
		page, err := c.view.scan([]byte{spaceGarbage}, []byte{spaceGarbage + 1}, 1)
		if err == nil && len(page.Records) == 0 {
			c.garbage = false
			return
		}
		if err == nil {
			err = c.collectPage(page.Records[0])
		}
		if err != nil {
			c.readFailed(err)
			return
		}
	}
}

func (c *core) collectPage(garbage Record) error {
	d := newDecoder(garbage.Value)
	gone := &lane{dest: c.destination(d.string())}
	gone.id, gone.floor, gone.headChunk = trailingNumber(garbage.Key, 0), d.uint(), d.uint()
	from, to := numberKey(spaceLaneIndex, gone.id, gone.headChunk), numberKey(spaceLaneIndex, gone.id+1)
	page, err := c.view.scan(from, to, readAhead)
	if err != nil {
		return err
	}
	for _, record := range page.Records {
		k := &chunk{number: trailingNumber(record.Key, 0), lane: gone}
		if err := c.load(k); err != nil {
			return err
		}
		for _, e := range k.entries {
			c.forget(gone.dest, e)
		}
		c.deleteChunk(k)
		gone.headChunk = k.number + 1
		if c.tired() {
			page.More = true
			break
		}
	}
	if page.More {
		c.putGarbage(gone)
	} else {
		c.view.delete(garbage.Key)
	}
	return nil
}

func (c *core) putGarbage(l *lane) {
	value := newEncoder(24 + len(l.dest.name))
	value.string(l.dest.name)
	value.uint(l.floor, l.headChunk)
	c.view.put(numberKey(spaceGarbage, l.id), value)
	c.garbage = true
}
