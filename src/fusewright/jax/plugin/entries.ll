; The PJRT functions that do more than hand back a value. A name with a dollar is an offset in one of `records.py`'s
; records or in a NumPy array; a plain number is an offset in the function's struct of arguments.
;
; jaxlib calls getters and destructors with an exception pending, under its own locks, and while the interpreter
; exits. Its other threads also misread an array if the copy to the host lets go of the GIL. So none of those touches
; Python: only the functions that call `enter` do. A reference that has to go waits on a list until one of them runs.

@PyArray_Type = external global i8
declare ptr @PyArray_NewCopy(ptr, i32)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare i32 @PyException_SetTraceback(ptr, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallObject(ptr, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i32 @Py_AddPendingCall(ptr, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare i32 @Py_IsInitialized()
declare ptr @malloc(i64)  ; of small records only, unchecked: jaxlib's own allocations around them would abort
declare ptr @memcpy(ptr, ptr, i64)
declare void @free(ptr)

@dropped = internal global ptr null  ; a list of {next, object}
@is.scheduled = internal global i8 0  ; whether Python has been asked to empty it
@one.integer = private constant [2 x i8] c"K\00"
@one.object = private constant [2 x i8] c"O\00"

; ---- Fields

define internal ptr @get(ptr %record, i64 %offset) nounwind {
  %at = getelementptr i8, ptr %record, i64 %offset
  %value = load ptr, ptr %at
  ret ptr %value
}

define internal i64 @number(ptr %record, i64 %offset) nounwind {
  %at = getelementptr i8, ptr %record, i64 %offset
  %value = load i64, ptr %at
  ret i64 %value
}

; Of a pointer and a count.
define internal i64 @count(ptr %record, i64 %offset) nounwind {
  %second = add i64 %offset, 8
  %count = call i64 @number(ptr %record, i64 %second)
  ret i64 %count
}

define internal void @put(ptr %record, i64 %offset, ptr %value) nounwind {
  %at = getelementptr i8, ptr %record, i64 %offset
  store ptr %value, ptr %at
  ret void
}

define internal ptr @item(ptr %list, i64 %n) nounwind {
  %at = getelementptr ptr, ptr %list, i64 %n
  %value = load ptr, ptr %at
  ret ptr %value
}

define internal ptr @handle(ptr %args) nounwind {
  %handle = call ptr @get(ptr %args, i64 16)
  ret ptr %handle
}

define internal void @answer(ptr %args, i64 %offset, ptr %value, i64 %bytes) nounwind {
  %at = getelementptr i8, ptr %args, i64 %offset
  call ptr @memcpy(ptr %at, ptr %value, i64 %bytes)
  ret void
}

define internal void @answer_field(ptr %args, i64 %offset, i64 %bytes) nounwind {
  %record = call ptr @handle(ptr %args)
  %field = getelementptr i8, ptr %record, i64 %offset
  call void @answer(ptr %args, i64 24, ptr %field, i64 %bytes)
  ret void
}

; ---- References

; Gives up a reference, from any thread. If it holds much memory, the main thread is asked not to wait for our next call.
define internal void @drop(ptr %object, i1 %is.large) nounwind {
entry:
  %is.none = icmp eq ptr %object, null
  br i1 %is.none, label %done, label %note
note:
  %node = call ptr @malloc(i64 16)
  call void @put(ptr %node, i64 8, ptr %object)
  br label %push
push:
  %first = load atomic ptr, ptr @dropped seq_cst, align 8
  store ptr %first, ptr %node
  %outcome = cmpxchg ptr @dropped, ptr %first, ptr %node seq_cst seq_cst
  %pushed = extractvalue {ptr, i1} %outcome, 1
  br i1 %pushed, label %consider, label %push
consider:
  %state = call i32 @Py_IsInitialized()
  %is.running = icmp ne i32 %state, 0
  %is.worth.it = and i1 %is.large, %is.running
  br i1 %is.worth.it, label %claim, label %done
claim:
  %was = atomicrmw xchg ptr @is.scheduled, i8 1 seq_cst
  %is.first = icmp eq i8 %was, 0
  br i1 %is.first, label %schedule, label %done
schedule:
  %status = call i32 @Py_AddPendingCall(ptr @collect_when_asked, ptr null)
  %is.full = icmp ne i32 %status, 0
  br i1 %is.full, label %give.up, label %done
give.up:
  store atomic i8 0, ptr @is.scheduled seq_cst, align 1
  br label %done
done:
  ret void
}

define internal i32 @collect_when_asked(ptr %unused) nounwind {
  store atomic i8 0, ptr @is.scheduled seq_cst, align 1
  call void @collect()
  ret i32 0
}

define internal void @collect() nounwind {
entry:
  %first = atomicrmw xchg ptr @dropped, ptr null seq_cst
  br label %test
test:
  %node = phi ptr [%first, %entry], [%next, %one]
  %is.end = icmp eq ptr %node, null
  br i1 %is.end, label %done, label %one
one:
  %next = load ptr, ptr %node
  %object = call ptr @get(ptr %node, i64 8)
  call void @free(ptr %node)
  call void @Py_DecRef(ptr %object)
  br label %test
done:
  ret void
}

define internal void @drop_record(ptr %args, i1 %is.large) nounwind {
entry:
  %record = call ptr @handle(ptr %args)
  %is.none = icmp eq ptr %record, null
  br i1 %is.none, label %done, label %drop
drop:
  %object = load ptr, ptr %record
  call void @drop(ptr %object, i1 %is.large)
  br label %done
done:
  ret void
}

define ptr @Error_Destroy(ptr %args) nounwind {
  call void @drop_record(ptr %args, i1 false)
  ret ptr null
}

define ptr @LoadedExecutable_Destroy(ptr %args) nounwind {
  call void @drop_record(ptr %args, i1 true)
  ret ptr null
}

define ptr @LoadedExecutable_GetExecutable(ptr %args) nounwind {
  %loaded = call ptr @handle(ptr %args)
  call void @put(ptr %args, i64 24, ptr %loaded)
  ret ptr null
}

; All work is done before the function that starts it returns.
define ptr @Event_OnReady(ptr %args) nounwind {
  %callback = call ptr @get(ptr %args, i64 24)
  %argument = call ptr @get(ptr %args, i64 32)
  call void %callback(ptr null, ptr %argument)
  ret ptr null
}

; ---- Python

define internal i32 @enter() nounwind {
  %state = call i32 @PyGILState_Ensure()
  call void @collect()
  ret i32 %state
}

; Turns the exception that is set into an error. If `report` raises instead, as it does for Ctrl-C, the main thread will
; raise that as soon as it runs Python again.
define internal ptr @failure() nounwind {
entry:
  %type.at = call ptr @malloc(i64 24)
  %value.at = getelementptr ptr, ptr %type.at, i64 1
  %traceback.at = getelementptr ptr, ptr %type.at, i64 2
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  call void @PyErr_NormalizeException(ptr %type.at, ptr %value.at, ptr %traceback.at)
  %type = load ptr, ptr %type.at
  %value = load ptr, ptr %value.at
  %traceback = load ptr, ptr %traceback.at
  %has.traceback = icmp ne ptr %traceback, null
  br i1 %has.traceback, label %attach, label %ask
attach:
  call i32 @PyException_SetTraceback(ptr %value, ptr %traceback)
  br label %ask
ask:
  %address = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr @report, ptr @one.object, ptr %value)
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %value)
  call void @Py_DecRef(ptr %traceback)
  %raised = icmp eq ptr %address, null
  br i1 %raised, label %postpone, label %reported
postpone:
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  call i32 @Py_AddPendingCall(ptr @raise_postponed, ptr %type.at)
  ret ptr @interrupted
reported:
  call void @free(ptr %type.at)
  %error = call ptr @PyLong_AsVoidPtr(ptr %address)
  call void @Py_DecRef(ptr %address)
  ret ptr %error
}

define internal i32 @raise_postponed(ptr %exception) nounwind {
  %type = call ptr @item(ptr %exception, i64 0)
  %value = call ptr @item(ptr %exception, i64 1)
  %traceback = call ptr @item(ptr %exception, i64 2)
  call void @free(ptr %exception)
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret i32 -1
}

; For a PJRT function written in Python, which gets the address of its arguments.
define internal ptr @in_python(ptr %function, ptr %args) nounwind {
entry:
  %state = call i32 @enter()
  %returned = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr @one.integer, ptr %args)
  call void @Py_DecRef(ptr %returned)
  %raised = icmp eq ptr %returned, null
  br i1 %raised, label %failed, label %done
failed:
  %failure = call ptr @failure()
  br label %done
done:
  %error = phi ptr [null, %entry], [%failure, %failed]
  call void @PyGILState_Release(i32 %state)
  ret ptr %error
}

; ---- Buffers

; Takes over the reference to the array. With none, the buffer is deleted from the start.
define internal ptr @new_buffer(i32 %type, ptr %dims, i64 %rank, ptr %memory, ptr %array) nounwind {
entry:
  %dims.bytes = mul i64 %rank, 8
  %record.bytes = add i64 %dims.bytes, $BUFFER_BYTES
  %buffer = call ptr @malloc(i64 %record.bytes)
  %own.dims = getelementptr i8, ptr %buffer, i64 $BUFFER_BYTES
  call ptr @memcpy(ptr %own.dims, ptr %dims, i64 %dims.bytes)
  store i32 %type, ptr %buffer
  %dims.at = getelementptr i8, ptr %buffer, i64 $Buffer_dims
  store ptr %own.dims, ptr %dims.at
  %rank.at = getelementptr ptr, ptr %dims.at, i64 1
  store i64 %rank, ptr %rank.at
  call void @put(ptr %buffer, i64 $Buffer_memory, ptr %memory)
  call void @put(ptr %buffer, i64 $Buffer_array, ptr %array)
  %item.size.at = getelementptr i64, ptr @item.sizes, i32 %type
  %item.size = load i64, ptr %item.size.at
  br label %test
test:
  %axis = phi i64 [0, %entry], [%next.axis, %multiply]
  %bytes = phi i64 [%item.size, %entry], [%product, %multiply]
  %is.end = icmp eq i64 %axis, %rank
  br i1 %is.end, label %sized, label %multiply
multiply:
  %size.at = getelementptr i64, ptr %dims, i64 %axis
  %size = load i64, ptr %size.at
  %product = mul i64 %bytes, %size
  %next.axis = add i64 %axis, 1
  br label %test
sized:
  %bytes.at = getelementptr i8, ptr %buffer, i64 $Buffer_bytes
  store i64 %bytes, ptr %bytes.at
  %is.live = icmp ne ptr %array, null
  %holds = zext i1 %is.live to i64
  %holds.at = call ptr @holds(ptr %buffer)
  store i64 %holds, ptr %holds.at
  br i1 %is.live, label %live, label %done
live:
  %its.data = call ptr @get(ptr %array, i64 $DATA)
  br label %done
done:
  %data = phi ptr [null, %sized], [%its.data, %live]
  call void @put(ptr %buffer, i64 $Buffer_data, ptr %data)
  ret ptr %buffer
}

define internal ptr @new_buffer_like(ptr %model, ptr %memory, ptr %array) nounwind {
  %type = load i32, ptr %model
  %dims = call ptr @get(ptr %model, i64 $Buffer_dims)
  %rank = call i64 @count(ptr %model, i64 $Buffer_dims)
  %buffer = call ptr @new_buffer(i32 %type, ptr %dims, i64 %rank, ptr %memory, ptr %array)
  ret ptr %buffer
}

define internal ptr @holds(ptr %buffer) nounwind {
  %at = getelementptr i8, ptr %buffer, i64 $Buffer_holds
  ret ptr %at
}

; Keeps the array until `give_back`, which must follow in any case. Returns whether the buffer still has one.
define internal i1 @borrow(ptr %buffer) nounwind {
  %holds.at = call ptr @holds(ptr %buffer)
  %before = atomicrmw add ptr %holds.at, i64 2 seq_cst
  %is.live = trunc i64 %before to i1
  ret i1 %is.live
}

define internal void @give_back(ptr %buffer) nounwind {
  %holds.at = call ptr @holds(ptr %buffer)
  %before = atomicrmw sub ptr %holds.at, i64 2 seq_cst
  %was.last = icmp eq i64 %before, 2
  call void @drop_array_if(i1 %was.last, ptr %buffer)
  ret void
}

define internal void @drop_array_if(i1 %is.unheld, ptr %buffer) nounwind {
entry:
  br i1 %is.unheld, label %drop, label %done
drop:
  %array.at = getelementptr i8, ptr %buffer, i64 $Buffer_array
  %array = atomicrmw xchg ptr %array.at, ptr null seq_cst
  %bytes = call i64 @number(ptr %buffer, i64 $Buffer_bytes)
  %is.large = icmp uge i64 %bytes, 65536
  call void @drop(ptr %array, i1 %is.large)
  br label %done
done:
  ret void
}

define ptr @Buffer_Delete(ptr %args) nounwind {
  %buffer = call ptr @handle(ptr %args)
  %holds.at = call ptr @holds(ptr %buffer)
  %before = atomicrmw and ptr %holds.at, i64 -2 seq_cst
  %was.last = icmp eq i64 %before, 1
  call void @drop_array_if(i1 %was.last, ptr %buffer)
  ret ptr null
}

; jaxlib keeps a buffer for as long as it borrows from it.
define ptr @Buffer_Destroy(ptr %args) nounwind {
entry:
  %buffer = call ptr @handle(ptr %args)
  %is.none = icmp eq ptr %buffer, null
  br i1 %is.none, label %done, label %destroy
destroy:
  call ptr @Buffer_Delete(ptr %args)
  call void @free(ptr %buffer)
  br label %done
done:
  ret ptr null
}

define ptr @Buffer_IsDeleted(ptr %args) nounwind {
  %buffer = call ptr @handle(ptr %args)
  %holds.at = call ptr @holds(ptr %buffer)
  %holds = load atomic i64, ptr %holds.at seq_cst, align 8
  %is.live = trunc i64 %holds to i1
  %is.deleted = select i1 %is.live, i8 0, i8 1
  %at = getelementptr i8, ptr %args, i64 24
  store i8 %is.deleted, ptr %at
  ret ptr null
}

define ptr @Buffer_IncreaseExternalReferenceCount(ptr %args) nounwind {
entry:
  %buffer = call ptr @handle(ptr %args)
  %is.live = call i1 @borrow(ptr %buffer)
  br i1 %is.live, label %done, label %refuse
refuse:
  call void @give_back(ptr %buffer)
  ret ptr @deleted
done:
  ret ptr null
}

define ptr @Buffer_DecreaseExternalReferenceCount(ptr %args) nounwind {
  %buffer = call ptr @handle(ptr %args)
  call void @give_back(ptr %buffer)
  ret ptr null
}

; The layout that jaxlib asks for is the buffer's own, which is always row-major.
define ptr @Buffer_ToHostBuffer(ptr %args) nounwind {
entry:
  %buffer = call ptr @handle(ptr %args)
  %destination = call ptr @get(ptr %args, i64 32)
  %bytes = call i64 @number(ptr %buffer, i64 $Buffer_bytes)
  %bytes.at = getelementptr i8, ptr %args, i64 40
  store i64 %bytes, ptr %bytes.at
  call void @put(ptr %args, i64 48, ptr @only)
  %is.live = call i1 @borrow(ptr %buffer)
  %wants.data = icmp ne ptr %destination, null
  %copies = and i1 %is.live, %wants.data
  br i1 %copies, label %copy, label %done
copy:
  %data = call ptr @get(ptr %buffer, i64 $Buffer_data)
  call ptr @memcpy(ptr %destination, ptr %data, i64 %bytes)
  br label %done
done:
  call void @give_back(ptr %buffer)
  %error = select i1 %is.live, ptr null, ptr @deleted
  ret ptr %error
}

define ptr @Buffer_CopyToMemory(ptr %args) nounwind {
entry:
  %buffer = call ptr @handle(ptr %args)
  %state = call i32 @enter()
  %is.live = call i1 @borrow(ptr %buffer)
  br i1 %is.live, label %copy, label %done
copy:
  %array = call ptr @get(ptr %buffer, i64 $Buffer_array)
  %copied = call ptr @PyArray_NewCopy(ptr %array, i32 0)
  %raised = icmp eq ptr %copied, null
  br i1 %raised, label %failed, label %wrap
failed:
  %failure = call ptr @failure()
  br label %done
wrap:
  %memory = call ptr @get(ptr %args, i64 24)
  %made = call ptr @new_buffer_like(ptr %buffer, ptr %memory, ptr %copied)
  call void @put(ptr %args, i64 32, ptr %made)
  br label %done
done:
  %error = phi ptr [@deleted, %entry], [%failure, %failed], [null, %wrap]
  call void @give_back(ptr %buffer)
  call void @PyGILState_Release(i32 %state)
  ret ptr %error
}

; NumPy makes the copy, from a view with the caller's strides.
define ptr @Client_BufferFromHostBuffer(ptr %args) nounwind {
entry:
  %type.at = getelementptr i8, ptr %args, i64 32
  %type = load i32, ptr %type.at
  %is.listed = icmp ult i32 %type, $TYPE_COUNT
  %row = select i1 %is.listed, i32 %type, i32 0
  %dtype.at = getelementptr ptr, ptr @dtypes, i32 %row
  %dtype = load ptr, ptr %dtype.at
  %is.unknown = icmp eq ptr %dtype, null
  br i1 %is.unknown, label %refuse, label %look
refuse:
  ret ptr @unknown.type
look:
  %data = call ptr @get(ptr %args, i64 24)
  %dims = call ptr @get(ptr %args, i64 40)
  %rank = call i64 @count(ptr %args, i64 40)
  %rank.32 = trunc i64 %rank to i32
  %given.strides = call ptr @get(ptr %args, i64 56)
  %stride.count = call i64 @count(ptr %args, i64 56)
  %is.dense = icmp eq i64 %stride.count, 0
  %strides = select i1 %is.dense, ptr null, ptr %given.strides
  %state = call i32 @enter()
  call void @Py_IncRef(ptr %dtype)
  %view = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %dtype, i32 %rank.32, ptr %dims, ptr %strides, ptr %data, i32 0, ptr null)
  %no.view = icmp eq ptr %view, null
  br i1 %no.view, label %failed, label %copy
copy:
  %array = call ptr @PyArray_NewCopy(ptr %view, i32 0)
  call void @Py_DecRef(ptr %view)
  %no.array = icmp eq ptr %array, null
  br i1 %no.array, label %failed, label %wrap
failed:
  %failure = call ptr @failure()
  br label %done
wrap:
  %given.memory = call ptr @get(ptr %args, i64 88)
  %is.default = icmp eq ptr %given.memory, null
  %memory = select i1 %is.default, ptr @default.memory, ptr %given.memory
  %buffer = call ptr @new_buffer(i32 %type, ptr %dims, i64 %rank, ptr %memory, ptr %array)
  call void @put(ptr %args, i64 104, ptr @only)
  call void @put(ptr %args, i64 112, ptr %buffer)
  br label %done
done:
  %error = phi ptr [%failure, %failed], [null, %wrap]
  call void @PyGILState_Release(i32 %state)
  ret ptr %error
}
