package admission

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

var stepNames = map[Step]string{
	Admit: "Admit", EmptyCache: "EmptyCache", Evict: "Evict", Wait: "Wait", Release: "Release", AdmitAlone: "AdmitAlone", Refuse: "Refuse",
}

// Each line of a script is "command name=MiB flag -> result", or a comment.
func TestScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		var ledger Ledger
		for i, line := range strings.Split(string(text), "\n") {
			if line != "" && line[0] != '#' {
				command, want, _ := strings.Cut(line, " -> ")
				require.Equal(t, want, runLine(t, &ledger, strings.Fields(command)), "%s:%d: %s", path, i+1, line)
			}
		}
	}
}

func runLine(t *testing.T, l *Ledger, words []string) (result string) {
	unread := map[string]string{}
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		unread[name] = value
	}
	flag := func(name string) bool {
		_, given := unread[name]
		delete(unread, name)
		return given
	}
	size := func(name string) int64 {
		n, err := strconv.ParseInt("0"+unread[name], 10, 64)
		require.NoError(t, err)
		delete(unread, name)
		return n * mib
	}
	switch words[0] {
	case "ledger":
		*l = Ledger{
			Budget: size("budget"), Lanes: int(size("lanes") / mib), Weights: size("weights"), Graphs: size("graphs"),
			Reserved: size("reserved"), Floor: size("floor"), Stuck: size("stuck"),
		}
	case "begin":
		l.Begin(size("need"))
	case "end":
		l.End(size("need"))
	case "used":
		result = fmt.Sprint(l.Used() / mib)
	case "cap":
		result = fmt.Sprint(l.Cap() / mib)
	case "room":
		result = fmt.Sprint(l.Room(size("weights")) / mib)
	case "fits":
		result = fmt.Sprint(l.Fits(Request{Weights: size("weights"), Need: size("need")}))
	case "fragmented":
		result = fmt.Sprint(l.Fragmented())
	case "next":
		result = stepNames[l.Next(Request{Weights: size("weights"), Need: size("need")}, Situation{
			Victim: flag("victim"), Busy: flag("busy"), Emptied: flag("emptied"), Released: flag("released"), Fragmented: flag("fragmented"),
		})]
	default:
		t.Fatalf("unknown command %q", words[0])
	}
	require.Empty(t, unread, "unknown arguments in %q", words)
	return result
}

// worstCase is the most that any choice of up to lanes calls needs, by trying each choice.
func worstCase(needs []int64, lanes int) int64 {
	if len(needs) == 0 || lanes == 0 {
		return 0
	}
	return max(needs[0]+worstCase(needs[1:], lanes-1), worstCase(needs[1:], lanes))
}

func TestACallIsAdmittedExactlyIfEveryScheduleFits(t *testing.T) {
	seen := map[Step]bool{}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		coin := func() bool { return random.IntN(2) == 0 }
		l := Ledger{Budget: 100, Lanes: 1 + random.IntN(4)}
		var admitted []int64
		for range 100 {
			if len(admitted) > 7 || len(admitted) > 0 && coin() {
				at := random.IntN(len(admitted))
				l.End(admitted[at])
				admitted = slices.Delete(admitted, at, at+1)
			}
			l.Weights, l.Graphs, l.Floor = random.Int64N(50), random.Int64N(5), random.Int64N(10)
			l.Reserved = l.Floor + random.Int64N(50)
			r := Request{Weights: random.Int64N(30), Need: random.Int64N(60)}
			s := Situation{Victim: coin(), Busy: coin(), Emptied: coin(), Released: coin(), Fragmented: coin()}
			with := append(slices.Clone(admitted), r.Need)
			fits := l.Weights+r.Weights+l.Graphs+max(l.Reserved, l.Floor+worstCase(with, l.Lanes)) <= l.Budget

			step := l.Next(r, s)
			seen[step] = true
			allowed := step == Admit
			switch step {
			case Admit:
				l.Begin(r.Need)
				admitted = with
			case EmptyCache:
				allowed = !s.Emptied // or it could go on for ever
			case Release:
				allowed = !s.Released
			case Evict:
				allowed = s.Victim
			case Wait:
				allowed = s.Busy || len(admitted) > 0 // or nothing would wake it
			case AdmitAlone, Refuse:
				lastResort := s.Released && !s.Victim && !s.Busy && len(admitted) == 0
				allowed = lastResort && (step == AdmitAlone) == (l.Used()+r.Weights <= l.Budget)
			}
			require.True(t, allowed && fits == (step == Admit), "seed %d: %s for %+v, %+v, %+v", seed, stepNames[step], l, r, s)
		}
	}
	require.Len(t, seen, len(stepNames))
}
