package text

import (
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A terminal that records CRLF adds a CR of its own.
var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// Decode turns a file in UTF-8 or UTF-16 into a string with Unix line ends and no
// byte order mark. Bytes that are not UTF-8 stay, for the caller to refuse or replace.
func Decode(data []byte) string { return lineEnds.Replace(toUTF8(data)) }

// DecodeScript is like Decode, but keeps a CR that ends no line, since a script may mean it.
func DecodeScript(data []byte) string { return strings.ReplaceAll(toUTF8(data), "\r\n", "\n") }

func toUTF8(data []byte) string {
	decoder := unicode.BOMOverride(withoutMark(data).NewDecoder())
	decoded, _, _ := transform.Bytes(decoder, data) // it replaces what it cannot decode
	return strings.TrimLeft(string(decoded), "\ufeff")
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
