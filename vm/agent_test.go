package vm

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"
)

func TestAnyArgumentReachesTheGuestAsTyped(t *testing.T) {
	arguments := []string{"café", "日本語 🙂", "\xff\xfe", `\0101 \c \\`, "it's $HOME `id` \"%s\"", "", "two\nlines\n\n"}
	sent := inASCII(append([]string{"printf", "<%s>"}, arguments...))
	if strings.ContainsFunc(strings.Join(sent, ""), func(r rune) bool { return r > unicode.MaxASCII }) {
		t.Errorf("%q is not ASCII", sent)
	}
	got, err := exec.CommandContext(t.Context(), sent[0], sent[1:]...).Output()
	if want := "<" + strings.Join(arguments, "><") + ">"; err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
