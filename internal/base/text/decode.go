package text

import (
	"bytes"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\ufeff"

// lineEnds turns every kind of line end into LF. CR CR LF is how a terminal records CRLF.
var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// Decode turns a file in UTF-8 or UTF-16 into a string with Unix line ends and no
// byte order mark. Bytes that are not UTF-8 stay, for the caller to refuse or replace.
func Decode(data []byte) string {
	decoded := toUTF8(data)
	if !strings.Contains(decoded, "\r") {
		return decoded // searching is much faster than replacing
	}
	return lineEnds.Replace(decoded)
}

// DecodePasted is like Decode, for text that may have been put together from several files or copied from
// a web page. It also removes byte order marks within the text, turns no-break spaces into plain ones,
// and replaces bytes that are not UTF-8.
func DecodePasted(data []byte) string {
	decoded := strings.ToValidUTF8(Decode(data), "\ufffd")
	decoded = strings.ReplaceAll(decoded, byteOrderMark, "")
	return strings.ReplaceAll(decoded, "\u00a0", " ")
}

// DecodeScript is like Decode, but keeps a CR that ends no line, since a script may mean it.
func DecodeScript(data []byte) string { return strings.ReplaceAll(toUTF8(data), "\r\n", "\n") }

// toUTF8 converts data to UTF-8 and removes the byte order marks at its start.
func toUTF8(data []byte) string {
	// A Unix tool may have added a one-byte newline to UTF-16, which is half a character there.
	if len(data)%2 == 1 && isUTF16(data) {
		data = data[:len(data)-1]
	}
	decoder := unicode.BOMOverride(withoutMark(data).NewDecoder())
	decoded, _, _ := transform.Bytes(decoder, data) // it replaces what it cannot decode
	return strings.TrimLeft(string(decoded), byteOrderMark)
}

func isUTF16(data []byte) bool {
	hasMark := bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff"))
	return hasMark || withoutMark(data) != encoding.Nop
}

// withoutMark returns the encoding of a file that has no byte order mark. UTF-16 is
// known by the zero byte of an ASCII first character, as in section 5.2 of YAML 1.2.
func withoutMark(data []byte) encoding.Encoding {
	switch {
	case len(data) < 2:
	case data[0] != 0 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return encoding.Nop
}
