; The thread pool. One caller at a time has it; another that finds it busy does all of its own work.
;
; A job has numbered seats. The caller takes seat 0, and a worker takes another by counting `open` down, and only
; then reads the job. When the caller has run out of work it closes the seats left, and waits for those taken.
; A negative count of seats tells the workers to end.

%Pool = type {
  [128 x i8],  ; 0 mutex
  [128 x i8],  ; 1 condition variable
  i64,         ; 2 open seats
  ptr,         ; 3 the job's function
  ptr,         ; 4 its argument
  i64,         ; 5 sleeping workers
  [32 x i8],
  i64,         ; 7 seats finished
  [56 x i8],
  i64,         ; 9 whether a caller has the pool
  i64,         ; 10 workers started
  ptr          ; 11 the newest worker, or null
}
@pool = internal global %Pool zeroinitializer, align 64

declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @sched_yield()

; Called before first use, and in the child of a fork, which has none of the workers.
define void @reset_pool() {
  store %Pool zeroinitializer, ptr @pool
  %condition = getelementptr %Pool, ptr @pool, i32 0, i32 1
  call i32 @pthread_mutex_init(ptr @pool, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

; Now and then a spinning thread gives way, in case the thread that it waits for needs its core.
define internal void @spin(i64 %count) {
  %phase = and i64 %count, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %pause
yield:
  call i32 @sched_yield()
  ret void
pause:
  call void $pause
  ret void
}

; Each worker knows the one that was started before it, and ends only after that one has.
define internal ptr @work(ptr %elder) {
entry:
  %condition = getelementptr %Pool, ptr @pool, i32 0, i32 1
  %open = getelementptr %Pool, ptr @pool, i32 0, i32 2
  %function.at = getelementptr %Pool, ptr @pool, i32 0, i32 3
  %argument.at = getelementptr %Pool, ptr @pool, i32 0, i32 4
  %sleepers = getelementptr %Pool, ptr @pool, i32 0, i32 5
  %finished = getelementptr %Pool, ptr @pool, i32 0, i32 7
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %claim], [0, %run], [%more, %idle], [0, %wake]
  %seat = load atomic i64, ptr %open monotonic, align 8
  %none = icmp eq i64 %seat, 0
  br i1 %none, label %idle, label %news
news:
  %stopping = icmp slt i64 %seat, 0
  br i1 %stopping, label %end, label %claim
claim:
  %fewer = sub i64 %seat, 1
  %exchange = cmpxchg ptr %open, i64 %seat, i64 %fewer acquire monotonic
  %claimed = extractvalue {i64, i1} %exchange, 1
  br i1 %claimed, label %run, label %look
run:
  %function = load ptr, ptr %function.at
  %argument = load ptr, ptr %argument.at
  call void %function(ptr %argument, i64 %seat)
  atomicrmw add ptr %finished, i64 1 release
  br label %look
idle:
  call void @spin(i64 %spins)
  %more = add i64 %spins, 1
  %patient = icmp ult i64 %more, 32768
  br i1 %patient, label %look, label %doze
doze:
  call i32 @pthread_mutex_lock(ptr @pool)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  %meanwhile = load atomic i64, ptr %open seq_cst, align 8
  %still.none = icmp eq i64 %meanwhile, 0
  br i1 %still.none, label %sleep, label %wake
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr @pool)
  br label %wake
wake:
  atomicrmw sub ptr %sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @pool)
  br label %look
end:
  call void @join(ptr %elder)
  ret ptr null
}

define internal void @join(ptr %worker) {
  %exists = icmp ne ptr %worker, null
  br i1 %exists, label %wait, label %done
wait:
  call i32 @pthread_join(ptr %worker, ptr null)
  br label %done
done:
  ret void
}

define internal void @wake_workers() {
  %condition = getelementptr %Pool, ptr @pool, i32 0, i32 1
  call i32 @pthread_mutex_lock(ptr @pool)
  call i32 @pthread_mutex_unlock(ptr @pool)
  call i32 @pthread_cond_broadcast(ptr %condition)
  ret void
}

; Called before this code is unloaded. It keeps the pool, so that any later caller works alone. If the pool is in use,
; the process is exiting in the middle of a call, and that need not be waited for.
define internal void @stop_pool() {
  %open = getelementptr %Pool, ptr @pool, i32 0, i32 2
  %busy = getelementptr %Pool, ptr @pool, i32 0, i32 9
  %newest.at = getelementptr %Pool, ptr @pool, i32 0, i32 11
  %was.busy = atomicrmw xchg ptr %busy, i64 1 acquire
  %ours = icmp eq i64 %was.busy, 0
  br i1 %ours, label %stop, label %done
stop:
  store atomic i64 -1, ptr %open seq_cst, align 8
  call void @wake_workers()
  %newest = load ptr, ptr %newest.at
  call void @join(ptr %newest)
  br label %done
done:
  ret void
}

define internal void @share(ptr %function, ptr %argument, i64 %threads) {
entry:
  %thread = alloca ptr
  %open = getelementptr %Pool, ptr @pool, i32 0, i32 2
  %function.at = getelementptr %Pool, ptr @pool, i32 0, i32 3
  %argument.at = getelementptr %Pool, ptr @pool, i32 0, i32 4
  %sleepers = getelementptr %Pool, ptr @pool, i32 0, i32 5
  %finished = getelementptr %Pool, ptr @pool, i32 0, i32 7
  %busy = getelementptr %Pool, ptr @pool, i32 0, i32 9
  %workers = getelementptr %Pool, ptr @pool, i32 0, i32 10
  %newest.at = getelementptr %Pool, ptr @pool, i32 0, i32 11
  %seats = sub i64 %threads, 1
  %was.busy = atomicrmw xchg ptr %busy, i64 1 acquire
  %ours = icmp eq i64 %was.busy, 0
  br i1 %ours, label %count, label %alone
alone:
  call void %function(ptr %argument, i64 0)
  ret void
count:
  %started = load i64, ptr %workers
  %too.few = icmp ult i64 %started, %seats
  br i1 %too.few, label %start, label %post
start:
  ; A worker that cannot be started still counts, and its seat is never taken.
  %elder = load ptr, ptr %newest.at
  %failure = call i32 @pthread_create(ptr %thread, ptr null, ptr @work, ptr %elder)
  %created = icmp eq i32 %failure, 0
  %worker = load ptr, ptr %thread
  %newest = select i1 %created, ptr %worker, ptr %elder
  store ptr %newest, ptr %newest.at
  %one.more = add i64 %started, 1
  store i64 %one.more, ptr %workers
  br label %count
post:
  store ptr %function, ptr %function.at
  store ptr %argument, ptr %argument.at
  store atomic i64 0, ptr %finished monotonic, align 8
  store atomic i64 %seats, ptr %open seq_cst, align 8
  %asleep = load atomic i64, ptr %sleepers seq_cst, align 8
  %all.awake = icmp eq i64 %asleep, 0
  br i1 %all.awake, label %run, label %wake
wake:
  call void @wake_workers()
  br label %run
run:
  call void %function(ptr %argument, i64 0)
  %untaken = atomicrmw xchg ptr %open, i64 0 acq_rel
  %taken = sub i64 %seats, %untaken
  br label %join
join:
  %spins = phi i64 [0, %run], [%more, %wait]
  %done = load atomic i64, ptr %finished acquire, align 8
  %all.done = icmp eq i64 %done, %taken
  br i1 %all.done, label %leave, label %wait
wait:
  call void @spin(i64 %spins)
  %more = add i64 %spins, 1
  br label %join
leave:
  store atomic i64 0, ptr %busy release, align 8
  ret void
}
