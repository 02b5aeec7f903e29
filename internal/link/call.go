package link

// The limits of a call.
const (
	// MaxTarget bounds Call.Target, and MaxCallBody its Body.
	MaxTarget, MaxCallBody = 8 << 10, 64 << 10
	// MaxAnswer bounds the body of an answer as it is sent, compressed.
	MaxAnswer = 256 << 10
)

// Call is a request to the site's admin API. The site sends the first piece of its Answer when it has one.
type Call struct {
	// ID is drawn at random. It stays valid across connections, so the answer can be fetched after a reconnect.
	ID uint64
	// Target is a path beneath the API's prefix, with its query. By names the caller, for the site's log.
	Method, Target, By string
	Body               []byte
}

func (*Call) kind() kind { return kindCall }

func (f *Call) fields(c *coder) {
	c.fixed(&f.ID)
	c.text(&f.Method, 8)
	c.text(&f.Target, MaxTarget)
	c.excerpt(&f.By, 100)
	c.rest(&f.Body)
}

// Fetch asks for a piece of a Call's answer. One piece is on its way at a time, so that an answer holds up no alarm, and
// costs nothing more once the operator has given up.
type Fetch struct {
	ID     uint64
	Offset int
}

func (*Fetch) kind() kind { return kindFetch }

func (f *Fetch) fields(c *coder) {
	c.fixed(&f.ID)
	choice(c, &f.Offset, MaxAnswer)
}

// Answer is a piece of the answer to a Call.
type Answer struct {
	ID uint64
	// Status is HTTP's, or zero if the site knows of no such call.
	Status int
	// Managed says that the call needed manage = true.
	Managed bool
	// Size is the length of the whole compressed body, and Offset is where Piece starts in that body.
	Size, Offset int
	Piece        []byte
}

func (*Answer) kind() kind { return kindAnswer }

func (f *Answer) fields(c *coder) {
	c.fixed(&f.ID)
	choice(c, &f.Status, 599)
	c.flag(&f.Managed)
	choice(c, &f.Size, MaxAnswer)
	choice(c, &f.Offset, MaxAnswer)
	c.rest(&f.Piece)
}
