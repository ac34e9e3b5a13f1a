package admin

import (
	"fmt"
	"net/http"
	"net/url"
)

// taskChange is a statement on one task, and the words around it.
type taskChange struct {
	query       string
	verb        string
	done        string
	consequence string
	destructive bool
}

var (
	runTask = taskChange{query: "run_task", verb: "Run", done: "is due now",
		consequence: "It becomes due at once, ahead of its time. The handler's status check still applies."}
	withdrawTask = taskChange{query: "withdraw_task", verb: "Withdraw", done: "was withdrawn", destructive: true,
		consequence: "It moves to the history as withdrawn. A delivery already in flight may still arrive."}
	deleteTask = taskChange{query: "delete_task", verb: "Delete", done: "was deleted", destructive: true,
		consequence: "Its payload and errors go with it. This cannot be undone."}
	replayTask = taskChange{query: "replay_task", done: "is queued again"}
	moveTask   = taskChange{query: "move_task", done: "was moved"}
)

func (d *dashboard) askOfTask(c taskChange) func(*http.Request) (question, error) {
	return func(r *http.Request) (question, error) {
		rows, err := d.requestedTask(r, forList)
		if err != nil {
			return question{}, err
		}
		t := rows[0]
		subject := t.Handler
		if t.Key != "" {
			subject += ", key " + t.Key
		}
		return question{
			Title:       fmt.Sprintf("%s task %d?", c.verb, t.ID),
			Subject:     subject,
			Consequence: c.consequence,
			Button:      c.verb,
			Destructive: c.destructive,
			Fields:      url.Values{"id": {fmt.Sprint(t.ID)}},
		}, nil
	}
}

func (d *dashboard) changeTask(c taskChange) change {
	return func(r *http.Request) (string, error) { return d.writeTask(r, c, args{}) }
}

func (d *dashboard) moveTask(r *http.Request) (string, error) {
	to, err := parseWhen(r.Form.Get("to"))
	if err != nil {
		return "", err
	}
	return d.writeTask(r, moveTask, args{"at": to.at, "delay": to.delay})
}

func (d *dashboard) writeTask(r *http.Request, c taskChange, params args) (string, error) {
	id, err := wholeNumber(r, "id")
	if err != nil {
		return "", err
	}
	params["ids"] = []int64{id}
	changed, err := values[int64](r.Context(), d.db.writes, c.query, params)
	if err != nil {
		return "", err
	}
	if len(changed) > 0 {
		return fmt.Sprintf("Task %d %s.", id, c.done), nil
	}
	rows, err := d.requestedTask(r, forList)
	if err != nil {
		return "", err
	}
	return "", failure{http.StatusConflict, "Nothing was changed", fmt.Sprintf("task %d is %s by now", id, rows[0].State)}
}
