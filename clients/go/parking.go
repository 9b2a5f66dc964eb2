package cacheguard

import (
	"context"
	"time"
)

// parking rations the connections that may WAIT in the server. They come from the client's own
// pool, since go-redis cannot copy hooks to another client. If waiters took all of the pool, the
// fill that they wait for could not be sent.
type parking struct {
	taken   chan struct{}
	longest time.Duration // Of one WAIT.
}

// park repeats ask for as long as that returns true, with the time that its command may WAIT. Until
// a connection is free that is zero, and it pauses in between, unless wake's channel is closed.
//
// Connections go to those who came first: only a parked read is passed a lock or handed a value, so
// no key may be passed over.
func (p parking) park(ctx context.Context, wake func() <-chan struct{}, ask func(wait time.Duration) bool) {
	granted, grant := context.WithCancel(ctx)
	defer grant()
	ended := make(chan struct{})
	defer close(ended)
	go func() {
		select {
		case p.taken <- struct{}{}:
			grant()
			<-ended
			<-p.taken
		case <-ended:
		}
	}()
	for pause, again := backoff(0), true; again; {
		var wait time.Duration
		if sleep(granted, wake(), pause.next()); granted.Err() != nil && ctx.Err() == nil {
			wait = p.longest
		}
		sent := time.Now()
		if again = ask(wait); again && time.Since(sent) < wait/2 { // The server did not keep the waiter.
			sleep(ctx, wake(), pause.next())
		}
	}
}
