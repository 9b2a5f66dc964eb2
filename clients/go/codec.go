package cacheguard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// A Codec turns values into the bytes that Redis stores, and back. Its functions have the
// signatures of [json.Marshal] and [json.Unmarshal], as those of most serializers do, and must be
// safe for concurrent use. Unmarshal may keep its data, but must not change it.
//
// Each value is decoded again before it is stored. If it then differs, as when a field is unexported
// or tagged json:"-", the call fails with [ErrCodec] and names the field. See [WithEqual].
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

// decode may keep own, which is nil or else the same data in bytes that nobody else has.
func decode[T any](p *policy, key, data string, own []byte) (none T, _ error) {
	if p.raw {
		if text, ok := any(&none).(*string); ok {
			*text = data
			return none, nil
		}
	}
	if own == nil {
		own = []byte(data)
	}
	if p.raw {
		return any(own).(T), nil
	}
	var value T
	if err := p.codec.Unmarshal(own, &value); err != nil {
		return none, fmt.Errorf("%w to decode %q: %w", ErrCodec, key, err)
	}
	return value, nil
}

// encode returns a value's bytes and what a hit on them gives, which it has found to be the same.
func encode[T any](p *policy, key string, value T) (data string, hit T, err error) {
	if text, ok := any(&value).(*string); ok && p.raw {
		return *text, value, nil
	}
	encoded, err := p.codec.Marshal(value)
	if err != nil && (errors.As(err, new(*json.UnsupportedValueError)) || errors.As(err, new(*json.UnsupportedTypeError))) {
		path, _ := difference(comparison{refused: true}, value, value)
		err = fmt.Errorf("value%s: %w", path, err)
	}
	if err != nil {
		return "", hit, fmt.Errorf("%w to encode %q: %w", ErrCodec, key, err)
	}
	data = string(encoded)
	if hit, err = decode[T](p, key, data, nil); err != nil {
		return "", hit, err
	}
	var path string
	var differs bool
	if equal, _ := p.equal.(func(T, T) bool); equal != nil {
		differs = !equal(value, hit)
	} else {
		path, differs = difference(comparison{}, value, hit)
	}
	if differs {
		var none T
		return "", none, fmt.Errorf("%w to keep value%s of %q: change the field, its tag or the codec, or clear it in the loader", ErrCodec, path, key)
	}
	return data, hit, nil
}
