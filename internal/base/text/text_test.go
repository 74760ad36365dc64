package text

import "testing"

func TestDecode(t *testing.T) {
	for name, test := range map[string]struct{ data, want string }{
		"nothing":                       {"", ""},
		"one byte":                      {"a", "a"},
		"UTF-8":                         {"é─😀", "é─😀"},
		"UTF-8 with a mark":             {"\xef\xbb\xbfé", "é"},
		"UTF-8 with two marks":          {"\xef\xbb\xbf\xef\xbb\xbfa", "a"},
		"only a mark":                   {"\xff\xfe", ""},
		"a mark within the text":        {"a\ufeffb", "a\ufeffb"},
		"UTF-16LE with a mark":          {"\xff\xfe\x00\x25a\x00", "─a"},
		"UTF-16BE with a mark":          {"\xfe\xff\x25\x00\x00a", "─a"},
		"UTF-16LE without a mark":       {"a\x00\xe9\x00", "aé"},
		"UTF-16BE without a mark":       {"\x00a\x00\xe9", "aé"},
		"a surrogate pair":              {"\xff\xfe\x3d\xd8\x00\xde", "😀"},
		"half a surrogate pair":         {"\xff\xfe\x3d\xd8a\x00", "\ufffda"},
		"UTF-16 with a byte added":      {"\xff\xfea\x00\n", "a"},
		"the same without a mark":       {"\x00a\n", "a"},
		"two zero bytes are not UTF-16": {"\x00\x00a", "\x00\x00a"},
		"line ends":                     {"a\r\nb\rc\r\r\nd\n\n", "a\nb\nc\nd\n\n"},
		"line ends in UTF-16":           {"a\x00\r\x00\n\x00", "a\n"},
		"Latin-1 is kept":               {"caf\xe9\r\n", "caf\xe9\n"},
		"a bad byte after a mark":       {"\xef\xbb\xbfa\xff", "a\xff"},
	} {
		if got := Decode([]byte(test.data)); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestDecodeScriptKeepsALoneCR(t *testing.T) {
	if got := DecodeScript([]byte("\ufeffprintf 'a\rb'\r\n")); got != "printf 'a\rb'\n" {
		t.Errorf("got %q", got)
	}
}

func TestDecodePasted(t *testing.T) {
	if got := DecodePasted([]byte("$ cat x\r\n\ufeffa\u00a0é\xff")); got != "$ cat x\na é\ufffd" {
		t.Errorf("got %q", got)
	}
}

func TestLineAndLinesRemoveControlCodes(t *testing.T) {
	const raw = "é\x1b[2J\u202e\x00 b\tc\r\n"
	if line, lines := Line(raw), Lines(raw); line != "é[2J bc" || lines != "é[2J b\tc\n" {
		t.Errorf("got %q and %q", line, lines)
	}
}
