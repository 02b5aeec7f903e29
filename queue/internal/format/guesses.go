package format

// The records of GuessBlocks form a ring, which bounds them. A block is replaced some 33 million messages later.
const (
	guessesPerBlock = 1024
	guessBlocks     = 1 << 15
)

// GuessBlock is a bitmap for a range of Entry.GuessNumber values. A message's bit is set once one of its copies has been sent
// with the guessed receive time.
type GuessBlock struct {
	index uint64
	bits  [guessesPerBlock / 8]byte
}

// GuessBlockKey is the key of the block that a number belongs in.
func GuessBlockKey(number uint64) []byte {
	return numberKey(SpaceGuesses, number/guessesPerBlock%guessBlocks)
}

// Has reports whether a number's bit is set.
func (b *GuessBlock) Has(number uint64) bool {
	return b.index == number/guessesPerBlock && b.bits[number%guessesPerBlock/8]&(1<<(number%8)) != 0
}

// Add sets a number's bit. It first empties a block that is from another round of the ring.
func (b *GuessBlock) Add(number uint64) {
	if b.index != number/guessesPerBlock {
		*b = GuessBlock{index: number / guessesPerBlock}
	}
	b.bits[number%guessesPerBlock/8] |= 1 << (number % 8)
}

// Encode returns the stored form.
func (b *GuessBlock) Encode() []byte {
	value := newEncoder(16 + len(b.bits))
	value.uint(b.index)
	value.bytes(b.bits[:])
	return value
}

// DecodeGuessBlock undoes Encode.
func DecodeGuessBlock(value []byte) (b GuessBlock, err error) {
	d := newDecoder(value)
	b.index = d.uint()
	copy(b.bits[:], d.bytes())
	return b, d.err
}
