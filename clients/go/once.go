package cacheguard

import (
	"context"
	"errors"
	"net"
	"strconv"

	"github.com/redis/go-redis/v9"
)

var errNotResent = errors.New("the connection failed, and the command was not sent again")

// sendOnce sends a command that ends in a number, and keeps the client from sending it again after
// a timeout or a broken connection. A cluster's redirections are still followed. If it cannot tell
// whether the server ran the command, unknown is true.
func (s *server) sendOnce(ctx context.Context, command, queue, key string, number int64) (cmd *redis.Cmd, unknown bool) {
	cmd = redis.NewCmd(ctx, command, queue, key, number)
	var sent bool
	if _, ok := any(cmd).(interface{ NoRetry() bool }); ok {
		s.send(ctx, noRetryCmd{cmd})
		var failed *net.OpError
		sent = !errors.As(cmd.Err(), &failed) || failed.Op != "dial"
	} else {
		arg := &onceArg{cmd: cmd, number: number}
		cmd.Args()[3] = arg
		s.send(ctx, cmd)
		sent = arg.sent
	}
	return cmd, sent && cmd.Err() != nil && replyOf(cmd.Err()) == ""
}

// noRetryCmd is how go-redis is told so from 9.19 on.
type noRetryCmd struct{ *redis.Cmd }

func (noRetryCmd) NoRetry() bool { return true }

// onceArg does the same on earlier versions. They marshal it anew for each attempt, and give up if
// that fails.
type onceArg struct {
	cmd    *redis.Cmd
	number int64
	sent   bool
}

func (a *onceArg) String() string { return strconv.FormatInt(a.number, 10) }

func (a *onceArg) MarshalBinary() ([]byte, error) {
	// A cluster client leaves each attempt's error in the command. After a reply, nothing was counted.
	if a.sent && replyOf(a.cmd.Err()) == "" {
		return nil, errNotResent
	}
	a.sent = true
	a.cmd.SetErr(nil)
	return []byte(a.String()), nil
}
