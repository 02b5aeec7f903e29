package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"layover/gateway/admin/api"
	"layover/gateway/admin/backlog"
	"layover/queue"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
)

// errStopIteration is returned by a callback to end an iteration early.
var errStopIteration = errors.New("enough")

func ignoreStop(err error) error {
	if errors.Is(err, errStopIteration) {
		return nil
	}
	return err
}

func refuse(status int, format string, args ...any) error {
	return &api.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}

func writeError(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		status = refusal.Status
	} else if _, ok := errors.AsType[*backlog.LineError](err); ok {
		status = http.StatusUnprocessableEntity
	} else if errors.Is(err, queue.ErrNotFound) || errors.Is(err, queue.ErrUnknownUpstream) {
		status = http.StatusNotFound
	} else if errors.Is(err, queue.ErrFull) {
		status = http.StatusInsufficientStorage
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeJSON(w, status, api.Error{Message: err.Error()})
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = api.WriteJSON(w, value, "") // an error means that the caller has gone
}

// withQuery makes a JSON handler of a function that takes query parameters.
func withQuery[Out any](answer func(*http.Request, *query) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if out, err := answer(r, queryOf(r)); err != nil {
			writeError(w, err)
		} else {
			writeJSON(w, http.StatusOK, out)
		}
	})
}

// withBody makes a JSON handler of a function that takes a JSON body.
func withBody[In, Out any](s *Server, answer func(*http.Request, In) (Out, error)) http.Handler {
	return withQuery(func(r *http.Request, q *query) (out Out, err error) {
		// Query parameters are refused, because ignoring a filter that was put there would change more than was meant.
		if err := q.check(); err != nil {
			return out, err
		}
		var in In
		decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, int64(backlog.MaxJSON(s.maxPayload()))))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			return out, badRequest("bad JSON body: %s", strings.TrimPrefix(err.Error(), "json: "))
		}
		return answer(r, in)
	})
}

// query reads a request's query parameters. It removes each one that is read, so that check can report unknown ones.
type query struct {
	values url.Values
	err    error
}

func queryOf(r *http.Request) *query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		err = badRequest("bad query: %v", err)
	}
	return &query{values, err}
}

// optional returns nil if the parameter is absent, which is not the same as empty.
func (q *query) optional(name string) *string {
	if !q.values.Has(name) {
		return nil
	}
	defer q.values.Del(name)
	return new(q.values.Get(name))
}

func (q *query) text(name string) string { return *cmp.Or(q.optional(name), new("")) }

func (q *query) flag(name string) bool {
	set, err := strconv.ParseBool(cmp.Or(q.text(name), "false"))
	if err != nil {
		q.err = badRequest("%s must be true or false", name)
	}
	return set
}

func (q *query) number(name string, otherwise uint64) uint64 {
	number, err := strconv.ParseUint(cmp.Or(q.text(name), strconv.FormatUint(otherwise, 10)), 10, 64)
	if err != nil {
		q.err = badRequest("%s must be a whole number, and not negative", name)
	}
	return number
}

func (q *query) limit() int {
	limit := q.number("limit", defaultLimit)
	if limit < 1 || limit > maxLimit {
		q.err = badRequest("limit must be from 1 to %d", maxLimit)
	}
	return int(limit)
}

// check reports an unknown or malformed parameter. Call it after reading all the known ones.
func (q *query) check() error {
	for name := range q.values {
		return badRequest("this call has no query parameter %q", name)
	}
	return q.err
}
