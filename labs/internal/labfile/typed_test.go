package labfile

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"hydra/internal/base/text"
)

// encodings returns the text as Windows may save it.
func encodings(text string) map[string]string {
	text = strings.ReplaceAll(text, "\n", "\r\n")
	saved := map[string]string{"two marks": "\ufeff\ufeff" + text}
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
			data = order.AppendUint16(data, unit)
		}
		saved[order.String()] = string(data)
		saved[order.String()+" without a mark"] = string(data[2:])
	}
	return saved
}

func TestEveryEncodingReadsAlike(t *testing.T) {
	for name, text := range encodings(minimal) {
		if diff := cmp.Diff(mustParse(t, minimal), mustParse(t, text), addresses); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	for name, text := range encodings(strings.Replace(minimal, "  vm1", "\tvm1", 1)) {
		_, err := Parse("lab.yaml", []byte(text))
		if err == nil || !strings.Contains(err.Error(), "lab.yaml:7: this line is indented with a tab") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	const script = "#!/bin/sh\necho café\n"
	lab := &Lab{Dir: t.TempDir()}
	for name, text := range encodings(script) {
		_ = os.WriteFile(filepath.Join(lab.Dir, "setup.sh"), []byte(text), 0o600)
		if setup, err := lab.SetupOf(&VM{UserData: Text{File: "setup.sh"}}); err != nil || setup.UserData != script {
			t.Errorf("%s: got %q, %v", name, setup.UserData, err)
		}
	}
}

func TestBrokenYAMLIsFoundOnItsLine(t *testing.T) {
	for _, broken := range []string{
		" cpus: 4",
		"    cpus: *nope",
		"    cpus:4",
		"\t",
		"    gpus: [any",
		"    user: 'ada",
		"    # caf\xe9",
		"    user: a\x1bb",
		"    user: a: b",
	} {
		text := minimal + "    disk: 9G\n" + broken + "\n    memory: 1G\n  vm3: {}\n"
		if _, err := Parse("lab.yaml", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), "lab.yaml:10: ") {
			t.Errorf("%q: got %v", broken, err)
		}
	}
}

func TestInvisibleCharactersGoNoFurther(t *testing.T) {
	for _, entry := range []string{
		`image: "a\e[2J"`,
		`image: "a\nb"`,
		`image: "a\0b"`,
		`image: "a\u202eb"`,
		`nics: [{pf: "a\e[2J"}]`,
		`ssh_keys: "a\e[2J"`,
		`user_data: "a\e[2J"`,
		`image: {url: "http://a.example/\x9b", checksum: ` + strings.Repeat("a", 64) + `}`,
		`stack: {repositories: {url: "http://a.example/\x9b", key: none}}`,
		`stack: {repositories: {url: "http://a.example", key: "a\e"}}`,
		`user_data: "#cloud-config\n\"\\e[2J\""`,
		"cpus: 1\n" + `  "a\e[2J": {cpus: 0}`,
		"cpus: " + strings.Repeat("9", 5000),
	} {
		_, err := Parse("lab.yaml", []byte(minimal+"    "+entry))
		if err == nil || !strings.Contains(err.Error(), "lab.yaml:") || text.Lines(err.Error()) != err.Error() || len(err.Error()) > 1000 {
			t.Errorf("%.80s: got %q", entry, err)
		}
	}
}
