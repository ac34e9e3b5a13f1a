package scheduler

import (
	"errors"
	"time"
)

// Answer is what came of an attempt. The values are those of due._settle.
type Answer string

// The answers that an action can give.
const (
	AnswerDone    Answer = "done"
	AnswerSkipped Answer = "skipped"
	AnswerDead    Answer = "dead"
	AnswerLater   Answer = "later"
	AnswerFailed  Answer = "failed"
	AnswerProblem Answer = "problem"
)

const (
	// answerAgain returns a task to the queue untried.
	answerAgain    Answer = "again"
	answerFallback Answer = "fallback"
)

type answerError struct {
	error
	answer Answer
	delay  time.Duration
}

func (e *answerError) Unwrap() error { return e.error }

// Skip ends the task as skipped.
func Skip(reason string) error {
	return &answerError{error: errors.New(reason), answer: AnswerSkipped}
}

// Dead ends the task as dead, whatever attempts it has left.
func Dead(cause error) error {
	return &answerError{error: cause, answer: AnswerDead}
}

// Later runs the task again after delay, or after the handler's backoff if delay is zero.
// It costs no attempt.
func Later(delay time.Duration) error {
	return &answerError{error: errors.New("asked to run later"), answer: AnswerLater, delay: delay}
}

// RetryAfter fails the attempt, and keeps the next one at least delay away.
func RetryAfter(cause error, delay time.Duration) error {
	return &answerError{error: cause, answer: AnswerFailed, delay: delay}
}

// Problem says that the fault is the handler's and not the task's, as with a refused login.
// It costs no attempt: the handler shows cause as its problem, and tries one task every few
// seconds until one gets another answer.
func Problem(cause error) error {
	return &answerError{error: cause, answer: AnswerProblem}
}

// AnswerOf returns the answer that an action's error stands for, and the delay it asked for.
func AnswerOf(err error) (Answer, time.Duration) {
	if err == nil {
		return AnswerDone, 0
	}
	if answered, ok := errors.AsType[*answerError](err); ok {
		return answered.answer, answered.delay
	}
	return AnswerFailed, 0
}
