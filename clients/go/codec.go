package cacheguard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
)

// A Codec turns values into the bytes that Redis stores, and back. Its functions have the
// signatures of [json.Marshal] and [json.Unmarshal], as those of most serializers do, and must be
// safe for concurrent use. Unmarshal may keep its data, but must not change it.
type Codec struct {
	Marshal   func(value any) ([]byte, error)
	Unmarshal func(data []byte, pointer any) error
}

var (
	// JSON stores plain JSON, which the libraries for other languages read too.
	JSON = Codec{json.Marshal, json.Unmarshal}
	// Bytes stores a string or a []byte as it is.
	Bytes = Codec{marshalBytes, unmarshalBytes}
	// Text is like Bytes, but takes only valid UTF-8.
	Text = Codec{marshalText, unmarshalText}
)

var errNotText = errors.New("the value is not valid UTF-8")

func marshalBytes(value any) ([]byte, error) {
	switch value := value.(type) {
	case string:
		return []byte(value), nil
	case []byte:
		return value, nil
	}
	return nil, fmt.Errorf("%T is neither a string nor a []byte", value)
}

func unmarshalBytes(data []byte, pointer any) error {
	switch pointer := pointer.(type) {
	case *string:
		*pointer = string(data)
	case *[]byte:
		*pointer = bytes.Clone(data)
	default:
		return fmt.Errorf("%T points to neither a string nor a []byte", pointer)
	}
	return nil
}

func marshalText(value any) ([]byte, error) {
	data, err := marshalBytes(value)
	if err == nil && !utf8.Valid(data) {
		return nil, errNotText
	}
	return data, err
}

func unmarshalText(data []byte, pointer any) error {
	if !utf8.Valid(data) {
		return errNotText
	}
	return unmarshalBytes(data, pointer)
}

func decode[T any](codec Codec, key string, data []byte) (T, error) {
	var value T
	if err := codec.Unmarshal(data, &value); err != nil {
		var none T
		return none, fmt.Errorf("%w to decode %q: %w", ErrCodec, key, err)
	}
	return value, nil
}

// decodeReply is decode for a value that only its caller has, which therefore needs no copy.
func decodeReply[T any](p *policy, key string, reply *redis.StringCmd) (value T, err error) {
	data, _ := reply.Bytes()
	if p.raw {
		switch pointer := any(&value).(type) {
		case *string:
			*pointer = reply.Val()
		case *[]byte:
			*pointer = data
		}
		return value, nil
	}
	return decode[T](p.codec, key, data)
}

func encode(codec Codec, key string, value any) (string, error) {
	data, err := codec.Marshal(value)
	if err != nil {
		return "", fmt.Errorf("%w to encode %q: %w", ErrCodec, key, err)
	}
	return string(data), nil
}
