package fakehost

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// Corpus returns the path of a file among the captures of real machines, which
// are other people's and are kept beside the checkout, in ../shared/corpus.
// Where there is no such folder, it skips the test.
func Corpus(t testing.TB, name string) string {
	t.Helper()
	if _, err := os.Stat(corpusDir()); err != nil {
		t.Skip("no corpus of real captures beside this checkout")
	}
	return filepath.Join(corpusDir(), name)
}

// Captures returns every file of the corpus, or none where there is no corpus.
func Captures() []string {
	names, _ := filepath.Glob(filepath.Join(corpusDir(), "*/*"))
	return names
}

func corpusDir() string {
	_, thisFile, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(thisFile), "../../../shared/corpus")
}
