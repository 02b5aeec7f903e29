package layover

import (
	"bufio"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"layover/internal/link"
	"layover/internal/testrig"
	"layover/mqtt/wire"
	"layover/queue"
)

// testOffice is the least that speaks the office's side, so that a test can choose each answer. It serves one
// connection at a time, and a new one displaces the last.
type testOffice struct {
	queue   *queue.Queue // for pieces
	serving sync.Mutex

	// judge, if set, gives each message's outcome. It is called under mutex.
	judge func(*link.Message) link.Outcome

	mutex      sync.Mutex
	id         uint64
	account    link.Account
	credit     link.Credit
	maxPayload int
	mute       bool // it stores, and acknowledges nothing
	socket     net.Conn
	conn       *link.Conn
	sender     *link.Sender[uint64] // nil until Hello
	connect    wire.Connect
	hello      link.Hello
	backlog    link.Backlog
	reported   link.Status
	stored     []link.Message
	blocks     int
	commands   []link.Message // not acknowledged
	forgetful  bool           // it keeps commands that are acknowledged
}

func startOffice(t testing.TB, listener net.Listener, judge func(*link.Message) link.Outcome) *testOffice {
	q, err := queue.Open(queue.NewMemoryStore(), queue.Options{})
	testrig.Must(t, err)
	o := &testOffice{queue: q, judge: judge, id: q.Nonce(), credit: link.Credit{Level: link.TakeAll}, maxPayload: 4 << 20}
	var accepting, workers sync.WaitGroup
	accepting.Go(func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			workers.Go(func() {
				defer socket.Close()
				defer context.AfterFunc(t.Context(), func() { socket.Close() })()
				err := o.serve(socket)
				if errors.Is(err, link.ErrProtocol) {
					t.Errorf("at the office: %v", err)
				}
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		accepting.Wait()
		workers.Wait()
		q.Close()
	})
	return o
}

func (o *testOffice) locked(use func()) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	use()
}

func (o *testOffice) messages() (stored []link.Message) {
	o.locked(func() { stored = slices.Clone(o.stored) })
	return stored
}

func (o *testOffice) setCredit(credit link.Credit) {
	o.locked(func() {
		o.credit = credit
		if o.conn != nil {
			_ = o.conn.Write(&credit)
		}
	})
}

// command queues a command that was published so long ago.
func (o *testOffice) command(m link.Message, age time.Duration) {
	o.locked(func() {
		m.Time = time.Now().Add(-age).UnixMilli()
		o.commands = append(o.commands, m)
		if o.sender != nil {
			o.addCommand(m)
			_ = o.conn.Write(o.sender.Next(time.Now()).Frames...)
		}
	})
}

func (o *testOffice) addCommand(m link.Message) {
	m.Time += o.conn.Clock() - time.Now().UnixMilli()
	o.sender.Add(m, m.Seq, time.Now(), -time.Hour)
}

func (o *testOffice) serve(socket net.Conn) error {
	packet, err := wire.NewReader(socket, 4096).Read(wire.V5)
	if err != nil {
		return err
	}
	o.locked(func() {
		if o.socket != nil {
			o.socket.Close()
		}
		o.socket = socket
	})
	o.serving.Lock()
	defer o.serving.Unlock()
	var receiver *link.Receiver
	conn := link.NewConn(bufio.NewReader(socket), socket, true)
	o.locked(func() {
		receiver, err = link.NewReceiver(context.Background(), o.queue, "half/", o.maxPayload)
		if err == nil {
			o.connect, o.conn, o.sender = *packet.(*wire.Connect), conn, nil
			_, _ = socket.Write((&wire.Connack{Link: "1"}).Append(nil, wire.V5))
			err = conn.Write(&link.Welcome{Office: o.id, Account: o.account, Intake: receiver.Intake(), Reported: o.reported.Digest()}, &o.credit)
		}
	})
	for err == nil {
		var frame link.Frame
		frame, err = conn.Read()
		if err == nil {
			o.locked(func() { err = o.handle(receiver, frame) })
		}
	}
	return err
}

func (o *testOffice) handle(receiver *link.Receiver, frame link.Frame) (err error) {
	var answer []link.Frame
	now := time.Now()
	switch f := frame.(type) {
	case *link.Hello:
		o.hello, o.account, o.sender = *f, o.account.Greet(f), link.NewSender[uint64](link.SenderOptions{Intake: f.Intake})
		for _, m := range o.commands {
			o.addCommand(m)
		}
	case *link.Credit:
		o.sender.SetLevel(f.Level)
	case *link.Backlog:
		o.backlog = *f
	case *link.Report:
		o.reported, err = f.Apply(&o.reported)
	case *link.Reached:
	case *link.Ping:
		answer = append(answer, &link.Pong{Clock: uint64(o.conn.Clock())})
	case *link.Close:
		return net.ErrClosed
	case *link.Ack:
		var settled []link.Settled[uint64]
		settled, err = o.sender.Acknowledge(f, now)
		if !o.forgetful {
			o.commands = o.commands[len(settled):]
		}
	default:
		err = o.store(receiver, frame)
	}
	if err != nil {
		return err
	}
	receiver.Hurry(now)
	ack, _ := receiver.Ack(now)
	if ack != nil && !o.mute {
		answer = append(answer, ack)
	}
	return o.conn.Write(append(answer, o.sender.Next(now).Frames...)...)
}

func (o *testOffice) store(receiver *link.Receiver, frame link.Frame) error {
	batch, err := receiver.Unpack(context.Background(), frame)
	if batch == nil {
		return err
	}
	for i := range batch.Messages {
		if !batch.Refused(i) && o.judge != nil {
			batch.Refuse(i, o.judge(&batch.Messages[i]))
		}
		if !batch.Refused(i) {
			o.stored = append(o.stored, batch.Messages[i])
		}
	}
	batch.Seal()
	o.queue.Submit(queue.Write{Records: batch.Changes}, nil)
	o.account, o.blocks = o.account.Record(batch, len(batch.Messages)), o.blocks+1
	receiver.Stored(batch, time.Now())
	return nil
}
