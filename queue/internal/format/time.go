package format

// Moment is a point in time in the form that is stored. It means the same after a reboot or a step of the
// clock. Callers may keep its fields in their own records.
type Moment struct {
	// Boot numbers the machine's boots, and Run is the milliseconds of running time over all of them.
	Boot uint64
	Run  uint64
}

// Arrival is when a message was received.
type Arrival struct {
	// Nonce identifies the start of the queue that received it, and is the first half of its id.
	Nonce uint64
	At    Moment
	// Wall is in Unix milliseconds.
	Wall  int64
	Basis TimeBasis
}

// TimeBasis says how far an arrival's wall time can be believed.
type TimeBasis uint8

const (
	// TimeGuessed is from a clock that was not trusted. It is corrected if that boot's clock is trusted later.
	TimeGuessed TimeBasis = iota
	// TimeCertain is from a trusted clock.
	TimeCertain
	// TimeUncertain is a guess that has been sent, and so must not be corrected.
	TimeUncertain
)

// Epochs map a boot to wall time: wall = epoch + running time, in milliseconds. The epoch changes when a trusted clock steps or
// drifts, so its first, lowest and highest values are kept. Receive times use First, so that they never change. Ages use Lowest
// and Highest, so that a step of the clock can only shorten them.
type Epochs struct {
	First, Lowest, Highest int64
}

// Encode returns the stored form.
func (e Epochs) Encode() []byte {
	value := newEncoder(24)
	value.int(e.First)
	value.int(e.Lowest)
	value.int(e.Highest)
	return value
}

// DecodeEpochs undoes Encode.
func DecodeEpochs(value []byte) (Epochs, error) {
	d := newDecoder(value)
	epochs := Epochs{First: d.int(), Lowest: d.int(), Highest: d.int()}
	return epochs, d.err
}
