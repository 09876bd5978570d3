; The exchanges of a program, as calls of MPI. A name with a dollar is a constant that `exchanges.py` fills in; a
; handle is an i32 in MPICH, and a ptr in Open MPI.
;
; Each function takes a record, the operand, the result, and what it needs to call Python while it waits: the program's
; `call_host`, its table and the call's number. It returns zero, or $LENT if Python raised.

%Record = type {
  ptr,  ; 0 one of these functions
  i64,  ; 1 the communicator
  i64,  ; 2 the datatype
  i64,  ; 3 how many of that go to each rank
  i64,  ; 4 the rank to receive from, or this one's own
  i64,  ; 5 the rank to send to
  i64,  ; 6 bytes of the operand to copy to the result first
  i64   ; 7 bytes of the result to clear first
}
%Message = type {$handle, $handle, i32}  ; the communicator, the datatype and the count

declare i32 @MPI_Iallgather(ptr, i32, $handle, ptr, i32, $handle, $handle, ptr)
declare i32 @MPI_Ialltoall(ptr, i32, $handle, ptr, i32, $handle, $handle, ptr)
declare i32 @MPI_Ibcast(ptr, i32, $handle, i32, $handle, ptr)
declare i32 @MPI_Irecv(ptr, i32, $handle, i32, i32, $handle, ptr)
declare i32 @MPI_Isend(ptr, i32, $handle, i32, i32, $handle, ptr)
declare i32 @MPI_Test(ptr, ptr, ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()

define i32 @own_rank(ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number) {
  %rank = call i32 @int(ptr %record, i64 4)
  store i32 %rank, ptr %out
  ret i32 0
}

define i32 @stand_aside(ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number) {
  call %Message @prepare(ptr %record, ptr %in, ptr %out)
  ret i32 0
}

define i32 @all_gather(ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number) {
  %status = call i32 @each_to_each(ptr @MPI_Iallgather, ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number)
  ret i32 %status
}

define i32 @all_to_all(ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number) {
  %status = call i32 @each_to_each(ptr @MPI_Ialltoall, ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number)
  ret i32 %status
}

define internal i32 @each_to_each(ptr %start, ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number) {
  %request = alloca i64
  %message = call %Message @prepare(ptr %record, ptr %in, ptr %out)
  %comm = extractvalue %Message %message, 0
  %type = extractvalue %Message %message, 1
  %count = extractvalue %Message %message, 2
  %code = call i32 %start(ptr %in, i32 %count, $handle %type, ptr %out, i32 %count, $handle %type, $handle %comm, ptr %request)
  %status = call i32 @wait(i32 %code, ptr %request, ptr %python, ptr %table, i64 %number)
  ret i32 %status
}

define i32 @collective_broadcast(ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number) {
  %request = alloca i64
  %message = call %Message @prepare(ptr %record, ptr %in, ptr %out)
  %comm = extractvalue %Message %message, 0
  %type = extractvalue %Message %message, 1
  %count = extractvalue %Message %message, 2
  %code = call i32 @MPI_Ibcast(ptr %out, i32 %count, $handle %type, i32 0, $handle %comm, ptr %request)
  %status = call i32 @wait(i32 %code, ptr %request, ptr %python, ptr %table, i64 %number)
  ret i32 %status
}

define i32 @collective_permute(ptr %record, ptr %in, ptr %out, ptr %python, ptr %table, i64 %number) {
entry:
  %receiving = alloca i64
  %sending = alloca i64
  %message = call %Message @prepare(ptr %record, ptr %in, ptr %out)
  %comm = extractvalue %Message %message, 0
  %type = extractvalue %Message %message, 1
  %count = extractvalue %Message %message, 2
  %source = call i32 @int(ptr %record, i64 4)
  %target = call i32 @int(ptr %record, i64 5)
  %receive.code = call i32 @MPI_Irecv(ptr %out, i32 %count, $handle %type, i32 %source, i32 0, $handle %comm, ptr %receiving)
  %send.code = call i32 @MPI_Isend(ptr %in, i32 %count, $handle %type, i32 %target, i32 0, $handle %comm, ptr %sending)
  %received = call i32 @wait(i32 %receive.code, ptr %receiving, ptr %python, ptr %table, i64 %number)
  %has.arrived = icmp eq i32 %received, 0
  br i1 %has.arrived, label %finish, label %stop
finish:
  %sent = call i32 @wait(i32 %send.code, ptr %sending, ptr %python, ptr %table, i64 %number)
  ret i32 %sent
stop:
  ret i32 %received
}

define internal %Message @prepare(ptr %record, ptr %in, ptr %out) {
  %fields = load %Record, ptr %record
  %copied = extractvalue %Record %fields, 6
  %cleared = extractvalue %Record %fields, 7
  call void @llvm.memcpy.p0.p0.i64(ptr %out, ptr %in, i64 %copied, i1 false)
  call void @llvm.memset.p0.i64(ptr %out, i8 0, i64 %cleared, i1 false)
  %comm.word = extractvalue %Record %fields, 1
  %type.word = extractvalue %Record %fields, 2
  %comm = $to_handle i64 %comm.word to $handle
  %type = $to_handle i64 %type.word to $handle
  %count = call i32 @int(ptr %record, i64 3)
  %first = insertvalue %Message poison, $handle %comm, 0
  %second = insertvalue %Message %first, $handle %type, 1
  %message = insertvalue %Message %second, i32 %count, 2
  ret %Message %message
}

define internal i32 @int(ptr %record, i64 %field) {
  %at = getelementptr i64, ptr %record, i64 %field
  %word = load i64, ptr %at
  %int = trunc i64 %word to i32
  ret i32 %int
}

; MPI_Wait would never return if another rank had failed, and would let no Ctrl-C in. So this tests, and now and then
; calls Python, with MPI's error code in the place of pointers.
define internal i32 @wait(i32 %started, ptr %request, ptr %python, ptr %table, i64 %number) {
entry:
  %flag = alloca i32
  %details = alloca [16 x i64]
  %has.started = icmp eq i32 %started, 0
  br i1 %has.started, label %test, label %ask
test:
  %tries = phi i64 [0, %entry], [%more, %pending], [%more, %rest], [%more, %due], [%tried, %ask]
  %looked = phi i64 [0, %entry], [%looked, %pending], [%looked, %rest], [%now, %due], [%asked, %ask]
  %more = add i64 %tries, 1
  %tested = call i32 @MPI_Test(ptr %request, ptr %flag, ptr %details)
  %is.sound = icmp eq i32 %tested, 0
  br i1 %is.sound, label %sound, label %ask
sound:
  %done = load i32, ptr %flag
  %is.done = icmp ne i32 %done, 0
  br i1 %is.done, label %finished, label %pending
pending:
  %is.early = icmp ult i64 %tries, 128
  br i1 %is.early, label %test, label %rest
rest:
  ; The rank that this one waits for may need its core.
  call i32 @sched_yield()
  %now = call i64 @nanoseconds()
  %elapsed = sub i64 %now, %looked
  %is.due = icmp ugt i64 %elapsed, $LOOK_NANOSECONDS
  br i1 %is.due, label %due, label %test
due:
  %is.first = icmp eq i64 %looked, 0
  br i1 %is.first, label %test, label %ask
ask:
  %code = phi i32 [%started, %entry], [%tested, %test], [0, %due]
  %tried = phi i64 [0, %entry], [%more, %test], [%more, %due]
  %asked = phi i64 [0, %entry], [0, %test], [%now, %due]
  %code.word = zext i32 %code to i64
  %code.pointer = inttoptr i64 %code.word to ptr
  %answer = call i32 %python(ptr %table, i64 %number, ptr %code.pointer)
  %goes.on = icmp eq i32 %answer, 0
  br i1 %goes.on, label %test, label %raised
raised:
  ret i32 $LENT
finished:
  ret i32 0
}

define internal i64 @nanoseconds() {
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %parts = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %parts, 0
  %fraction = extractvalue {i64, i64} %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}
