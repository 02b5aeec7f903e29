package layover

import (
	"fmt"
	"net/http"

	"layover/internal/link"
	"layover/internal/link/call"
	"layover/internal/wakeup"
)

// maxUnsentAnswers bounds the answers in the outbox. An office that waits for each answer stays far below it.
const maxUnsentAnswers = 256

// startCall passes on a call from the office's operator, and does not wait for its answer.
func (s *session) startCall(request *link.Call) error {
	calls, send := s.options.Operator.Calls, s.answerSender()
	if calls == nil {
		send(&link.Answer{ID: request.ID})
	} else {
		calls.Start(call.Request{Call: request, Upstream: s.options.Name, Manage: s.options.Manage}, func(piece *link.Answer) {
			send(piece)
			if piece.Managed && request.Method == http.MethodPost {
				wakeup.Signal(s.changed)
			}
		})
	}
	return s.checkUnsentAnswers()
}

func (s *session) fetch(fetch *link.Fetch) error {
	if s.options.Operator.Calls != nil {
		s.options.Operator.Calls.Fetch(s.options.Name, fetch, s.answerSender())
	}
	return s.checkUnsentAnswers()
}

// answerSender gives a function that queues a piece of an answer. It cuts the piece to the size of the send window, so that
// on a slow link the piece does not delay pings and alarms for long.
func (s *session) answerSender() call.Send {
	most := s.sender.Window()
	return func(piece *link.Answer) {
		piece.Piece = piece.Piece[:min(len(piece.Piece), most)]
		s.outbox.add(piece)
		s.KeepCall() // the office may fetch the next piece
	}
}

func (s *session) checkUnsentAnswers() error {
	s.outbox.mutex.Lock()
	defer s.outbox.mutex.Unlock()
	unsent := 0
	for _, frame := range s.outbox.frames {
		if _, isAnswer := frame.(*link.Answer); isAnswer {
			unsent++
		}
	}
	if unsent > maxUnsentAnswers {
		return fmt.Errorf("%w: the office makes calls without reading their answers", link.ErrProtocol)
	}
	return nil
}
