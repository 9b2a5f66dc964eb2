package cacheguard

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"time"
)

// cycleDepth is how deep a value goes before it is suspected of having a cycle.
const cycleDepth = 50

var (
	timeType      = reflect.TypeOf(time.Time{})
	jsonMarshaler = reflect.TypeOf((*json.Marshaler)(nil)).Elem()
	textMarshaler = reflect.TypeOf((*encoding.TextMarshaler)(nil)).Elem()
)

// A comparison finds where a decoded value differs from the one that was encoded. Unlike
// reflect.DeepEqual it gives the path, and overlooks what is only representation: a time's
// monotonic reading and zone name, nil against empty, and the spaces in raw JSON.
type comparison struct {
	seen map[[2]uintptr]bool
	// refused has a value differ from itself where JSON has no form for it, which JSON's error does not say.
	refused bool
}

func difference[T any](c comparison, a, b T) (path string, differs bool) {
	return c.differ(reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem(), 0)
}

// differ takes values of one type.
func (c *comparison) differ(a, b reflect.Value, depth int) (path string, differs bool) {
	switch kind := a.Kind(); kind {
	case reflect.Pointer, reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return "", a.IsNil() != b.IsNil()
		} else if a.Elem().Type() != b.Elem().Type() {
			return fmt.Sprintf(" (%v becomes %v)", a.Elem().Type(), b.Elem().Type()), true
		} else if kind == reflect.Pointer && c.met(a, b, depth) {
			return "", c.refused
		}
		return c.differ(a.Elem(), b.Elem(), depth+1)
	case reflect.Struct:
		return c.differInFields(addressable(a), addressable(b), depth)
	case reflect.Slice, reflect.Array:
		if kind == reflect.Slice && a.Type().Elem().Kind() == reflect.Uint8 {
			return "", !bytes.Equal(a.Bytes(), b.Bytes()) && !sameJSON(a.Bytes(), b.Bytes()) && !equalByMethod(addressable(a), addressable(b))
		} else if a.Len() != b.Len() {
			return "", true
		}
		for i := 0; i < a.Len(); i++ {
			if path, differs := c.differ(a.Index(i), b.Index(i), depth+1); differs {
				return fmt.Sprintf("[%d]%s", i, path), true
			}
		}
		return "", false
	case reflect.Map:
		for entries := a.MapRange(); entries.Next(); {
			other := b.MapIndex(entries.Key())
			if differs = !other.IsValid(); !differs {
				path, differs = c.differ(entries.Value(), other, depth+1)
			}
			if differs {
				return fmt.Sprintf("[%#v]%s", entries.Key(), path), true
			}
		}
		return "", a.Len() != b.Len()
	case reflect.Float32, reflect.Float64:
		x, y := a.Float(), b.Float()
		return "", x != y && (x == x || y == y) || c.refused && (math.IsNaN(x) || math.IsInf(x, 0))
	case reflect.Func, reflect.Chan:
		return "", a.Pointer() != b.Pointer() || c.refused
	}
	return "", !a.Equal(b)
}

func (c *comparison) differInFields(a, b reflect.Value, depth int) (path string, differs bool) {
	t := a.Type()
	if t.NumField() == timeType.NumField() && t.ConvertibleTo(timeType) {
		x, y := a.Convert(timeType).Interface().(time.Time), b.Convert(timeType).Interface().(time.Time)
		_, xOffset := x.Zone()
		_, yOffset := y.Zone()
		return "", !x.Equal(y) || xOffset != yOffset
	}
	for i := 0; i < t.NumField(); i++ {
		if path, differs := c.differ(field(a, i), field(b, i), depth+1); differs {
			return "." + t.Field(i).Name + path, t.Field(i).IsExported() || !equalByMethod(a, b)
		}
	}
	return "", false
}

// met reports whether two pointers need no comparing, or are being compared already.
func (c *comparison) met(a, b reflect.Value, depth int) bool {
	pair := [2]uintptr{a.Pointer(), b.Pointer()}
	if pair[0] == pair[1] && !c.refused || c.seen[pair] {
		return true
	}
	if depth > cycleDepth {
		if c.seen == nil {
			c.seen = map[[2]uintptr]bool{}
		}
		c.seen[pair] = true
	}
	return false
}

// equalByMethod lets a type that encodes itself, such as a decimal, judge its private fields.
func equalByMethod(a, b reflect.Value) bool {
	t, equal := a.Addr().Type(), a.Addr().MethodByName("Equal")
	if !equal.IsValid() || !t.Implements(jsonMarshaler) && !t.Implements(textMarshaler) {
		return false
	}
	for _, other := range []reflect.Value{b, b.Addr()} {
		if equal.Type() == reflect.FuncOf([]reflect.Type{other.Type()}, []reflect.Type{reflect.TypeOf(true)}, false) {
			return equal.Call([]reflect.Value{other})[0].Bool()
		}
	}
	return false
}

func sameJSON(raw, decoded []byte) bool {
	compact, err := json.Marshal(json.RawMessage(raw))
	return raw != nil && err == nil && bytes.Equal(compact, decoded) // JSON writes nil as null.
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// field returns a field of an addressable struct, readable even if it is not exported.
func field(v reflect.Value, i int) reflect.Value {
	f := v.Field(i)
	if f.CanInterface() {
		return f
	}
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}
