package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

func freshCmd(ctx context.Context, key string, margin time.Duration) *redis.StringCmd {
	if margin > 0 {
		return redis.NewStringCmd(ctx, "cache.fresh", key, millis(margin))
	}
	return redis.NewStringCmd(ctx, "cache.fresh", key)
}

// A question is a locking read. Callers share one only if their questions are equal.
type question struct {
	key          string
	logical      bool
	early, lag   time.Duration
	guarded      bool
	filter, item string
	batch        string
	direct       int     // If positive, Redis is not asked, and this many callers may load.
	depth        int     // Of a direct load: how many others it runs inside.
	only         *caller // If set, nobody else shares the read.
}

func newQuestion(p *policy, key string) question {
	q := question{key: key, logical: p.stale > 0, early: p.early, lag: p.lag}
	if p.guard != nil {
		q.guarded, q.filter, q.item = true, p.guard.name, p.item(key)
	}
	return q
}

// The statuses of an answer. A stale value has the status of a hit here.
const (
	statusHit    = "hit"
	statusAbsent = "absent"
	statusMiss   = "miss"
	statusBusy   = "busy"
	statusShed   = "shed"
)

// An answer is what a locking read gave.
type answer struct {
	status string
	value  string
	token  string
	time   time.Duration // What WITHTTL appends.
	floor  int64
	err    error
	at     time.Time // When it arrived.
	// unstored says that the value is stale or was handed over, or that its fill was not stored.
	unstored bool
	refused  bool // The server refused the locking read, so this is a plain one's answer.
}

func (a answer) shed() *ShedError { return &ShedError{max(a.time, time.Millisecond)} }

func (s *server) lockingRead(ctx context.Context, q question, wait, lag time.Duration) *redis.Cmd {
	args := append(make([]any, 0, 4), "cache.getlock", q.key)
	if q.guarded && s.oneNode {
		args[0] = "cache.bloomget"
		if args = append(args, q.filter, q.item); q.logical {
			args = append(args, "logical")
		}
	} else if q.logical {
		args[0] = "cache.logicalget"
	}
	args = append(args, "withttl", "withversion")
	if wait > 0 {
		args = append(args, "wait", millis(wait))
	}
	if q.early > 0 {
		args = append(args, "early", millis(q.early))
	}
	if lag >= time.Millisecond {
		args = append(args, "lag", millis(min(lag, maxShort).Truncate(time.Millisecond)))
	}
	if q.batch != "" {
		args = append(args, "batch", q.batch)
	}
	return redis.NewCmd(ctx, args...)
}

// ask sends the questions, which have the same filter, in a pipeline. Only a lone one may wait.
func (s *server) ask(ctx context.Context, wait, lag time.Duration, questions ...question) []answer {
	answers := make([]answer, len(questions))
	if questions[0].guarded && !s.oneNode {
		s.checkGuard(ctx, questions, answers)
	}
	cmds := make([]redis.Cmder, 0, len(questions))
	for i, q := range questions {
		if answers[i].status == "" && answers[i].err == nil {
			cmds = append(cmds, s.lockingRead(ctx, q, wait, lag))
		}
	}
	s.send(ctx, cmds...)
	arrived := time.Now()
	for i := range answers {
		a := &answers[i]
		if a.status == "" && a.err == nil {
			switch *a, cmds = parseAnswer(cmds[0].(*redis.Cmd)), cmds[1:]; {
			case a.err == nil:
				a.unstored = a.unstored || wait > 0 && a.time == 0
			case interrupted(a.err):
				*a = answer{status: statusBusy}
			case refusesWrites(a.err):
				*a = s.askReadOnly(ctx, questions[i], a.err)
				a.refused = true
			default:
				a.err = s.explain(ctx, questions[i].key, a.err)
			}
		}
		a.at = arrived
	}
	return answers
}

// checkGuard answers the questions that their filter rejects, where it may be in another slot.
func (s *server) checkGuard(ctx context.Context, questions []question, answers []answer) {
	filter := questions[0].filter
	args := []any{"cache.bfcheck", filter}
	for _, q := range questions {
		args = append(args, q.item)
	}
	cmd := redis.NewCmd(ctx, args...)
	s.read(ctx, cmd)
	passed, err := cmd.Int64Slice()
	err = s.explain(ctx, filter, err)
	var peeks []question
	var peeked []int
	for i, q := range questions {
		switch {
		case errors.Is(err, ErrUnavailable): // A guard fails open, and the key's node may be well.
		case err != nil:
			answers[i].err = err
		case passed[i] == 0:
			if answers[i].status = statusAbsent; q.logical || q.early > 0 {
				peeks, peeked = append(peeks, q), append(peeked, i)
			}
		}
	}
	// As with CACHE.BLOOMGET, a value to serve comes before the filter.
	for n, a := range s.peek(ctx, peeks...) {
		if a.status == statusHit {
			answers[peeked[n]].status = ""
		}
	}
}

// askReadOnly serves what the key holds, on a server that has refused the locking read. CACHE.GET
// would also give a value from a snapshot that is older than a crash.
func (s *server) askReadOnly(ctx context.Context, q question, refusal error) answer {
	if fields, err := s.inspect(ctx, q.key); err == nil && len(fields) > 0 && fields["distrusted"] == nil {
		if a := s.peek(ctx, q)[0]; a.status != "" {
			return a
		}
	}
	return answer{err: &clientError{ErrUnavailable, refusal}}
}

// peek reads with no lock. An answer has no status unless there is something to serve.
func (s *server) peek(ctx context.Context, questions ...question) []answer {
	cmds, answers := make([]redis.Cmder, len(questions)), make([]answer, len(questions))
	for i, q := range questions {
		cmds[i] = redis.NewCmd(ctx, "cache.get", q.key, "withttl")
	}
	s.read(ctx, cmds...)
	for i, q := range questions {
		if a := parseAnswer(cmds[i].(*redis.Cmd)); a.status != statusMiss && (!a.unstored || q.logical) {
			answers[i] = a
		}
	}
	return answers
}

// inspect returns the fields of CACHE.INSPECT, of which a missing key has none.
func (s *server) inspect(ctx context.Context, key string) (map[any]any, error) {
	cmd := redis.NewCmd(ctx, "cache.inspect", key)
	s.read(ctx, cmd)
	fields, ok := cmd.Val().(map[any]any)
	if pairs, _ := cmd.Val().([]any); !ok { // RESP2 has no maps.
		for fields = map[any]any{}; len(pairs) >= 2; pairs = pairs[2:] {
			fields[pairs[0]] = pairs[1]
		}
	}
	return fields, s.explain(ctx, key, cmd.Err())
}

// parseAnswer reads [status, value, token, ms] and, after WITHVERSION, the floor.
func parseAnswer(cmd *redis.Cmd) answer {
	reply, err := cmd.Slice()
	if err == nil && len(reply) < 4 {
		err = fmt.Errorf("cacheguard: %s gave %d fields", cmd.Name(), len(reply))
	}
	if err != nil {
		return answer{err: err}
	}
	a := answer{floor: noVersion}
	if a.status, _ = reply[0].(string); a.status == "stale" {
		a.status, a.unstored = statusHit, true
	}
	a.value, _ = reply[1].(string)
	a.token, _ = reply[2].(string)
	ms, _ := reply[3].(int64)
	a.time = time.Duration(ms) * time.Millisecond
	if floor, ok := reply[len(reply)-1].(string); ok {
		a.floor, _ = strconv.ParseInt(floor, 10, 64)
	}
	return a
}
