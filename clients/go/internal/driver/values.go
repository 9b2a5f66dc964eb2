package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	cacheguard "cacheguard/clients/go"
)

var custom = cacheguard.Codec{
	Marshal: func(value any) ([]byte, error) {
		if value == "unencodable" {
			return nil, errors.New("unencodable")
		}
		return []byte("custom:" + value.(string)), nil
	},
	Unmarshal: func(data []byte, pointer any) error {
		text, ok := bytes.CutPrefix(data, []byte("custom:"))
		if !ok {
			return errors.New("no prefix")
		}
		*pointer.(*string) = string(text)
		return nil
	},
}

func isNull(raw json.RawMessage) bool { return raw == nil || string(raw) == "null" }

// parse turns a message's value into the cache's.
func parse[T any](raw json.RawMessage) (value T, err error) {
	if isNull(raw) {
		return value, cacheguard.ErrNotFound
	}
	if data, ok := any(&value).(*[]byte); ok {
		*data, err = hex.DecodeString(string(bytes.Trim(raw, `"`)))
		return value, err
	}
	err = json.Unmarshal(raw, &value)
	return value, err
}

// format turns the cache's value into a message's.
func format(value any) any {
	if data, ok := value.([]byte); ok {
		return hex.EncodeToString(data)
	}
	return value
}

func parseVersion(number json.Number) (int64, error) {
	version, err := number.Int64()
	if err != nil {
		return 0, fmt.Errorf("a version is an int64: %w", err)
	}
	return version, nil
}
