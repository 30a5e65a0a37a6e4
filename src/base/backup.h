/* No system call replaces several files at once. So while a model with side files is replaced, the
 * old files wait in a folder beside it, which is also the lock that keeps two writers apart. The
 * old main file is the first to go there, and the new one the last to arrive. Whoever holds the
 * lock can therefore tell what is due: if the main file is missing the old files go back, and
 * otherwise they are discarded. The folder's name derives from the main file's, so the next reader
 * or writer finds what a killed process left.
 *
 * Nothing here allocates. The functions that return an int give errno, or 0. */
#ifndef KN_BASE_BACKUP_H
#define KN_BASE_BACKUP_H

#include <limits.h>

typedef struct kn_backup {
    const char *main_name;
    char path[PATH_MAX];
    int home, folder, lock; /* descriptors; `home` is the main file's folder */
} kn_backup;

/* Waits for any other writer of `main_path`, and settles what a dead one left. */
int kn_backup_begin(kn_backup *backup, const char *main_path);
/* Moves a file in, if it exists. `name` is as for kn_writer_add_side. */
int kn_backup_take(const kn_backup *backup, const char *name);
/* Follows a kn_backup_begin that succeeded. If this fails, the old files stay in `path`. */
int kn_backup_end(kn_backup *backup);

/* Settles this user's backup of `main_path`, if there is one. */
void kn_backup_recover(const char *main_path);

#endif
