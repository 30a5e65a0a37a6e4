/* Leaves no temporary file behind when a signal ends the process. A library must not take a
 * program's signals, so this is the command's job. */
#ifndef CLI_INTERRUPT_H
#define CLI_INTERRUPT_H

/* Call it once, on the thread that will write `destination`. The process still dies of the signal,
 * so a shell loop around it stops. */
void clean_up_on_interrupt(const char *destination);

#endif
