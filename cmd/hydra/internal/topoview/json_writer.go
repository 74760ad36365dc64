package topoview

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
)

// objectWriter writes a JSON object as it goes, with each row of a list on one
// line. A thousand VFs stay easy to grep, and are never all in memory.
type objectWriter struct {
	out     *bufio.Writer
	encoded bytes.Buffer
	encoder *json.Encoder
	before  string // what precedes the next member
	err     error
}

func newObjectWriter(w io.Writer) *objectWriter {
	o := &objectWriter{out: bufio.NewWriterSize(w, 32<<10), before: "{"}
	o.encoder = json.NewEncoder(&o.encoded)
	o.encoder.SetEscapeHTML(false)
	return o
}

func (o *objectWriter) name(name string) {
	fmt.Fprintf(o.out, "%s\n  %q: ", o.before, name)
	o.before = ","
}

// value writes before and then the encoded value. A write error is reported by close, since a bufio.Writer
// keeps its first.
func (o *objectWriter) value(before string, value any) {
	o.encoded.Reset()
	o.encoded.WriteString(before)
	o.err = cmp.Or(o.err, o.encoder.Encode(value))
	_, _ = o.out.Write(bytes.TrimSuffix(o.encoded.Bytes(), []byte("\n")))
}

func (o *objectWriter) member(name string, value any) {
	o.name(name)
	o.value("", value)
}

func writeRows[Row any](o *objectWriter, name string, rows iter.Seq[Row]) {
	o.name(name)
	before, after := "[\n    ", "[]"
	for row := range rows {
		o.value(before, &row)
		before, after = ",\n    ", "\n  ]"
	}
	fmt.Fprint(o.out, after)
}

func (o *objectWriter) close() error {
	fmt.Fprint(o.out, "\n}\n")
	return cmp.Or(o.err, o.out.Flush())
}
