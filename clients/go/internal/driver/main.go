// Driver lets the shared suite call the library. clients/suite/README.md describes its protocol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"

	cacheguard "cacheguard/clients/go"
)

// A message is a call or an answer.
type message struct {
	ID, Answer, Call int
	Within           int
	Op, Cache        string
	Client           clientOptions
	Options          options

	Key, Tag, Filter, Queue string
	Keys, Items, Tags       []string
	Value                   json.RawMessage
	Values                  map[string]json.RawMessage
	Rows                    map[string]message
	Version, By             *json.Number
	Error                   *string
	Pass, Mutate            bool
	ReadOnly                bool `json:"read_only"`
	Seconds, Capacity       int
	Count                   *int
	ErrorRate               float64 `json:"error_rate"`
	Deadline                *millis `json:"deadline_ms"`
	Stale                   *millis `json:"stale_ms"`
	Again                   *millis `json:"again_ms"`
	Claim                   *millis `json:"claim_ms"`
}

type object = map[string]any

// callbackError is what a callback returns when its answer says so.
type callbackError struct {
	message  string
	isAnswer bool
}

func (e *callbackError) Error() string { return e.message }

func isAnswer(err error) bool {
	var raised *callbackError
	return errors.As(err, &raised) && raised.isAnswer
}

// An ask is a callback that waits for its answer.
type ask struct {
	ctx     context.Context
	answers chan message
}

type driver struct {
	mu      sync.Mutex
	out     *json.Encoder
	asked   int
	asks    map[int]ask
	cancels map[int]context.CancelFunc
	caches  map[string]*session
	ended   chan struct{}
}

func main() {
	d := &driver{
		out: json.NewEncoder(os.Stdout), asks: map[int]ask{}, cancels: map[int]context.CancelFunc{},
		caches: map[string]*session{}, ended: make(chan struct{}),
	}
	var calls sync.WaitGroup
	for in := json.NewDecoder(os.Stdin); ; {
		var m message
		if err := in.Decode(&m); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		d.mu.Lock()
		if m.Op == "" {
			if ask, ok := d.asks[m.Answer]; ok {
				ask.answers <- m
			}
		} else {
			outer := context.Background()
			if ask, ok := d.asks[m.Within]; ok {
				outer = ask.ctx
			}
			ctx, cancel := context.WithCancel(outer)
			d.cancels[m.ID] = cancel
			calls.Add(1)
			go func() {
				defer calls.Done()
				defer cancel()
				d.serve(ctx, m)
			}()
		}
		d.mu.Unlock()
	}
	close(d.ended)
	d.mu.Lock()
	var open []*session
	for _, s := range d.caches {
		open = append(open, s)
	}
	d.mu.Unlock()
	for _, s := range open {
		s.cache.close()
	}
	calls.Wait()
	for _, s := range open {
		s.client.Close()
	}
}

func (d *driver) serve(ctx context.Context, m message) {
	if m.Deadline != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.Deadline.duration())
		defer cancel()
	}
	value, err := d.call(ctx, m)
	reply := object{"id": m.ID, "value": value}
	if err != nil {
		reply = object{"id": m.ID, "error": describe(err)}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.cancels, m.ID)
	d.write(reply)
}

func (d *driver) write(line object) {
	if err := d.out.Encode(line); err != nil {
		log.Fatal(err)
	}
}

func describe(err error) object {
	description := object{"kind": "other", "message": err.Error()}
	var shed *cacheguard.ShedError
	switch {
	case errors.As(err, &shed):
		description["kind"], description["retry_after_ms"] = "shed", shed.RetryAfter.Milliseconds()
	case errors.As(err, new(*callbackError)):
		description["kind"] = "loader"
	case errors.Is(err, cacheguard.ErrUnavailable):
	case errors.Is(err, context.Canceled):
		description["kind"] = "cancelled"
	case errors.Is(err, context.DeadlineExceeded):
		description["kind"] = "deadline"
	}
	return description
}

// ask waits for the suite's answer, as a database call would for its rows.
func (d *driver) ask(ctx context.Context, call int, what string, fields object) (message, error) {
	answers := make(chan message, 1)
	d.mu.Lock()
	d.asked++
	number := d.asked
	d.asks[number] = ask{ctx, answers}
	fields["ask"], fields["call"], fields["what"] = number, call, what
	d.write(fields)
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.asks, number)
	}()
	select {
	case answer := <-answers:
		if answer.Error != nil {
			return answer, &callbackError{*answer.Error, answer.Pass}
		}
		return answer, nil
	case <-ctx.Done():
		return message{}, ctx.Err()
	case <-d.ended:
		return message{}, context.Canceled
	}
}
